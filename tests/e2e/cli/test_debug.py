"""`cairn debug`."""

import subprocess

from harness import command, emit

SHOW = 'echo "$N $(cat "$FROM") attempt $CAIRN_ATTEMPT token ${CAIRN_TOKEN:-none}"'


def failing(cairn, run, **more):
    jobs = {
        "make": command("echo made > out", outputs={"out": "out"}),
        "use": command(run, env={"N": 7, "FROM": "$make.out"}, **more),
        "after": command("true", env={"X": "$use.out"}),
    }
    jobs["use"]["with"]["outputs"] = {"out": "out"}
    cairn("run", cairn.experiment(jobs), status=1)


def test_it_runs_in_the_foreground_and_records_nothing(cairn):
    failing(cairn, f'{SHOW}; test -e "$T/mended" || exit 3; touch out')
    result = cairn("debug", "use", status=1, env={"CAIRN_TOKEN": "secret"})
    assert result.stdout == "7 made attempt 2 token none\n"
    assert "exited with status 3" in result.stderr
    cairn.write("mended", "")
    assert "succeeded" in cairn("debug", "use").stderr
    assert (cairn.jobs()["use"]["state"], cairn.jobs()["use"]["attempts"]) == ("failed", 1)
    assert len(list(cairn.home.glob("debug/*/attempt-2/out"))) == 1
    cairn("run", "e.yaml")


def test_a_missing_output_is_a_failure(cairn):
    failing(cairn, "true")
    assert "did not make out" in cairn.says("debug", "use", status=1)


def test_a_job_whose_inputs_are_missing_is_refused(cairn):
    failing(cairn, "false")
    assert "needs use.out, but use failed" in cairn.says("debug", "after", status=1)


def test_a_debugger_gets_the_input_and_a_shell_the_variables(cairn):
    failing(cairn, 'read -r line && echo "got $line"; false')

    def typing(text, *arguments):
        return subprocess.run(
            ["cairn", "debug", "use", *arguments],
            env=cairn.env | {"SHELL": "/bin/sh"},
            input=text,
            capture_output=True,
            text=True,
        ).stdout

    assert typing("next\n") == "got next\n"
    assert typing(SHOW, "--shell") == "7 made attempt 2 token none\n"


def test_it_resumes_unless_told_not_to(cairn):
    save = f"echo saved > state; {emit('resume', path='state')}"
    failing(cairn, f'if [ -n "$CAIRN_RESUME" ]; then cat "$CAIRN_RESUME"; else {save}; fi; false')
    assert cairn("debug", "use", status=1).stdout == "saved\n"
    assert cairn("debug", "use", "--fresh", status=1).stdout == ""


def test_edited_code_can_stand_in_for_the_snapshot(cairn):
    cairn.write("job.sh", "echo old; false")
    failing(cairn, 'sh "$CAIRN_CODE/job.sh"', code=["job.sh"])
    cairn.write("job.sh", "echo new; touch out")
    assert cairn("debug", "use", status=1).stdout == "old\n"
    assert cairn("debug", "use", "--code", ".").stdout == "new\n"
    assert "no `code`" in cairn.says("debug", "make", "--code", ".", status=2)


def test_a_gang_runs_here_and_ends_with_its_first_failure(cairn):
    run = 'echo "$RANK/$WORLD_SIZE $CUDA_VISIBLE_DEVICES"; [ "$RANK" = 1 ] || exec sleep 600'
    job = command(f"{run}; sleep 0.5; exit 5", needs={"nodes": 2, "gpu": 1})
    cairn("submit", cairn.experiment({"gang": job}))
    result = cairn("debug", "gang", "--gpus", "4,5", status=1)
    assert sorted(result.stdout.splitlines()) == ["0/2 4,5", "1/2 4,5"]
    assert "status 5" in result.stderr


def test_a_missing_value_is_a_failure(cairn):
    run = f'test ! -e "$T/mended" || {emit("value", output="wer", value=1)}'
    cairn("run", cairn.experiment({"a": command(run, values=["wer"])}), status=1)
    assert "did not report the value 'wer'" in cairn.says("debug", "a", status=1)
    cairn.write("mended", "")
    assert "succeeded" in cairn.says("debug", "a")
