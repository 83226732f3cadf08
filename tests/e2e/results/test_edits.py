"""A result follows the code that made it, and `cairn accept` keeps one in spite of an edit."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from harness import bare, command, emit, until_exists

OUT = {"out": "out"}
PYTHON = sys.executable


def attempts(cairn):
    return {name: job["attempts"] for name, job in cairn.jobs().items()}


def ran(cairn, job):
    sources = cairn.json("info", job)["attempts"][-1]["sources"]
    return [str(Path(file["path"]).relative_to(cairn.folder)) for file in sources]


def write_code(cairn, number):
    """Each way of running code below prints this number. Every edit keeps the file's size."""
    python = f"print({number})\n"
    for name in (
        "script.py",
        "no_ending",
        "lib/module.py",
        "piped.py",
        "preloaded/module.py",
        "child/module.py",
    ):
        cairn.write(name, python)
    for name in ("bin/tool", ".env", "linked/step.sh", "cleared.sh"):
        cairn.write(name, f"#!/bin/sh\necho {number}\n").chmod(0o755)
    cairn.write("program", f"BEGIN {{ print {number} }}\n")
    cairn.write("settings.yaml", f"{number}\n")
    for name, source, flags in [
        ("libown.so", f"int number(void) {{ return {number}; }}", ["-shared", "-fPIC"]),
        ("compiled", f'#include <stdio.h>\nint main(void) {{ puts("{number}"); }}', []),
    ]:
        compile_it = ["gcc", "-xc", "-", "-o", cairn.folder / name, *flags]
        subprocess.run(compile_it, input=source.encode(), check=True)


def test_every_way_of_running_ones_own_code_is_followed(cairn):
    load = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).number())"
    in_child = (
        'import subprocess as s, sys; s.run([sys.executable, "-m", "module"], env={"A": "1"})'
    )
    ways = {
        "script.py": f"{PYTHON} $T/script.py",
        "no_ending": f"{PYTHON} -u $T/no_ending",
        "lib/module.py": f"cd $T/lib && {PYTHON} -E -c 'import json, module'",
        "piped.py": f"cat $T/piped.py | {PYTHON}",
        "preloaded/module.py": f"LD_PRELOAD=libm.so.6 PYTHONPATH=$T/preloaded {PYTHON} -m module",
        "bin/tool": "PATH=$T/bin:$PATH tool",
        ".env": ". $T/.env",
        "child/module.py": f"cd $T/child; {PYTHON} -c '{in_child}'",
        "linked/step.sh": "ln -s $T/linked utils; utils/step.sh",
        "cleared.sh": "env -i /bin/sh $T/cleared.sh",
        "program": "awk -f $T/program",
        "settings.yaml": "cat $T/settings.yaml",
        "libown.so": f"{PYTHON} -c '{load}' $T/libown.so",
        "compiled": "$T/compiled",
    }
    names = {file: f"j{n}" for n, file in enumerate(ways)}
    jobs = {names[file]: command(f"exec > out; {run}", outputs=OUT) for file, run in ways.items()}
    file = cairn.experiment(jobs)
    for number in (1, 2):
        write_code(cairn, number)
        cairn("run", file)
        assert {it: cairn.get(f"{names[it]}.out") for it in ways} == dict.fromkeys(
            ways, str(number)
        )
    assert {it: ran(cairn, names[it]) for it in ways} == {it: [it] for it in ways}
    write_code(cairn, 2)
    assert "nothing to run" in cairn.says("run", file)


def test_what_is_not_the_users_code_is_not_followed(cairn):
    cairn.write("venv/pyvenv.cfg", "")
    files = [
        "venv/bin/tool.sh",
        "site-packages/tool.sh",
        ".cache/tool.sh",
        "returnn_native/native_signal_handler/3e81c9d5dd/info.py",
        "returnn_tf_cache/ops/NativeLstm2/info.py",
        ".bashrc",
        "declared/a.sh",
    ]
    for name in [*files, "data.txt", "never.sh"]:
        cairn.write(name, "true\n")
    run = "".join(f". $T/{name}; " for name in files)
    run += "cat < $T/data.txt; cat $T/data.txt; [ -f missing ] && sh $T/never.sh\n"
    run += "echo true > $T/made.sh; sh $T/made.sh; echo true > own.sh; sh own.sh\n"
    run += f"{PYTHON} -c 'import cairn.job, numpy'"
    job = command(run, env={"TOOL": "$tool"})
    cairn("run", cairn.experiment({"job": job}, inputs={"tool": {"path": "declared", "id": "v1"}}))
    assert ran(cairn, "job") == []


def pipeline(cairn, **more):
    cairn.write("train.sh", "echo 1\n")
    loss = emit("metric", step=1, values={"loss": bare("$(cat out)")})
    wer = emit("value", output="wer", value=bare("$(cat $MODEL)"))
    jobs = {
        "data": command("echo > out", outputs=OUT),
        "train": command(
            f"sh $T/train.sh > out; {loss}", env={"D": "$data.out"}, outputs=OUT, **more
        ),
        "score": command(wer, env={"MODEL": "$train.out"}, values=["wer"]),
    }
    cairn("run", cairn.experiment(jobs))
    return jobs


def test_an_edit_shows_everywhere_and_redoes_what_follows(cairn):
    pipeline(cairn)
    edit = f"{cairn.write('train.sh', 'echo 2')} was edited"
    plan = {job["name"]: job for job in cairn.json("plan", "e.yaml")["jobs"]}
    assert [plan[name]["state"] for name in ("data", "train", "score")] == ["done", "new", "new"]
    assert (plan["train"]["detail"], plan["score"]["detail"]) == (edit, "it follows train")
    assert [name for name, job in cairn.jobs().items() if job["stale"]] == ["train", "score"]
    assert edit in cairn.says("why", "train") and edit in cairn("path", "train.out").stderr
    got = cairn("get", "score.wer")
    assert got.stdout == "1\n" and "score.wer is stale: it used train.out" in got.stderr
    assert cairn.json("get", "score.wer")["stale"]
    for form in ("text", "csv", "markdown", "latex"):
        assert "stale" in cairn("table", "score", "--format", form).stdout
    script = "import cairn; c = cairn.Client(); t = c.table('score'); c.get('score.wer')\n"
    said = cairn.python(script + "print(t.rows, t.stale)")
    assert said.stdout == "[{'wer': 1, 'state': 'stale'}] [['wer']]\n" and "stale" in said.stderr

    assert "cairn accept train" in cairn.says("run", "e.yaml")
    assert cairn.says("get", "score.wer") == "2\n"
    assert attempts(cairn) == {"data": 1, "train": 2, "score": 2}


def test_a_version_opts_out(cairn):
    pipeline(cairn, version=1)
    cairn.write("train.sh", "echo 2")
    assert "nothing to run" in cairn.says("run", "e.yaml")
    assert cairn.says("get", "score.wer") == "1\n"


def test_accepting_holds_until_the_next_edit_and_through_a_rebuild(cairn):
    pipeline(cairn)
    cairn.write("train.sh", "echo 1 # A typo.")
    assert "score is still stale" in cairn.says("accept", "score")
    assert cairn.json("accept", "train")["affected_count"] == 1
    assert "There is nothing to accept" in cairn.says("accept", "e")
    cairn("doctor", "--rebuild")
    assert "nothing to run" in cairn.says("run", "e.yaml")
    assert cairn.says("get", "score.wer") == "1\n"
    assert [point["value"] for point in cairn.json("info", "train")["latest"]] == [1]
    cairn.write("train.sh", "echo 3")
    cairn("doctor", "--rebuild")
    cairn("run", "e.yaml")
    assert cairn.says("get", "score.wer") == "3\n"


def test_accepting_brings_back_what_an_edit_has_already_discarded(cairn):
    pipeline(cairn)
    cairn.server(), cairn.worker()
    for text in ("touch $T/began; sleep 1000", "touch $T/again; sleep 1000"):
        cairn.write("train.sh", text)
        cairn("submit", "e.yaml")
        cairn.await_file(text[9:14])
        if "began" in text:
            cairn("cancel", "train")
    assert cairn.json("accept", "train")["affected_count"] == 2
    assert "nothing to run" in cairn.says("run", "e.yaml")
    assert cairn.says("get", "score.wer") == "1\n"
    assert (cairn.home / "results/e/train/out").read_text() == "1\n"
    assert [point["value"] for point in cairn.json("info", "train")["latest"]] == [1]


def test_a_saved_state_of_edited_code_is_used_only_if_accepted(cairn):
    def script(ending):
        save = emit("resume", path="state")
        cairn.write(
            "train.sh",
            f'cat "${{CAIRN_RESUME:-/dev/null}}" > out; echo saved > state\n{save}\n{ending}',
        )

    file = cairn.experiment({"train": command("sh $T/train.sh", outputs=OUT)})
    for verbs in ([], ["accept"], ["submit", "accept"]):
        script("exit 1")
        cairn("run", file, status=1)
        script("exit 0")
        for verb in verbs:
            cairn(verb, file if verb == "submit" else "train")
        cairn("run", file)
        assert cairn.says("get", "train.out") == ("saved\n" if verbs else "")


def test_an_edit_leaves_a_running_job_alone_and_is_not_forgotten(cairn):
    cairn.write("step.sh", "echo 1")
    run = f"sh $T/step.sh > out; touch $T/began; {until_exists('end')}"
    file = cairn.experiment({"job": command(run, outputs=OUT)})
    cairn.server(), cairn.worker()
    cairn("submit", file)
    cairn.await_file("began")
    cairn.write("step.sh", "echo 2")
    cairn("submit", file)
    cairn.write("end", "")
    cairn("wait")
    assert cairn.jobs()["job"]["stale"] and cairn.get("job.out") == "1"
    cairn("run", file)
    assert cairn.says("get", "job.out") == "2\n"


def test_a_file_that_is_gone_makes_a_result_stale_but_does_not_cost_it(cairn):
    pipeline(cairn)
    (cairn.folder / "train.sh").unlink()
    assert "train.sh is gone" in cairn.says("run", "e.yaml")
    assert cairn.jobs()["score"]["stale"] and cairn.get("score.wer") == "1"


def test_another_experiments_followers_are_redone_when_it_is_run(cairn):
    jobs = pipeline(cairn)
    jobs["score"]["salt"] = "other"
    cairn("run", cairn.experiment(jobs, name="other"))
    cairn.write("train.sh", "echo 2")
    cairn("run", "e.yaml")
    assert cairn.jobs("other")["score"]["stale"] and cairn.get("other/score.wer") == "1"
    cairn("run", "other.yaml")
    assert cairn.says("get", "other/score.wer") == "2\n"
    assert attempts(cairn)["train"] == 2


def test_a_copy_of_a_project_is_judged_by_its_own_files(cairn):
    cairn.write("first/train.py", "import net; print(net.SIZE, file=open('out', 'w'))")
    cairn.write("first/net.py", "SIZE = 1")
    jobs = {"train": command([PYTHON, "$script"], outputs=OUT)}
    cairn.write("first/e.yaml", json.dumps({"jobs": jobs, "inputs": {"script": "train.py"}}))
    cairn("run", "first/e.yaml")
    (cairn.folder / "first").rename(cairn.folder / "moved")
    assert "nothing to run" in cairn.says("run", "moved/e.yaml")
    assert cairn.says("get", "train.out") == "1\n"
    shutil.copytree(cairn.folder / "moved", cairn.folder / "copy")
    cairn.write("copy/net.py", "SIZE = 22")
    cairn("run", "copy/e.yaml")
    assert cairn.says("get", "train.out") == "22\n"
    assert "moved/net.py differs from the file that ran" in cairn("get", "e@moved/train.out").stderr
    cairn("accept", "e@moved")
    assert not any(job["stale"] for job in cairn.json("status")["jobs"])


def test_two_projects_with_one_name_both_keep_their_results(cairn):
    for project in ("asr", "tts"):
        jobs = {"train": command(f"echo {project} > out", outputs=OUT)}
        cairn.write(f"{project}/experiment.yaml", json.dumps({"jobs": jobs}))
    cairn("run", "asr/experiment.yaml")
    for latest, other in [("tts", "asr"), ("asr", "tts")]:
        assert f"kept as 'experiment@{other}'" in cairn.says("run", f"{latest}/experiment.yaml")
        cairn("gc", "--apply")
        assert cairn.get("train.out") == cairn.get("experiment/train.out") == latest
        results = {path.parts[-3]: path.read_text() for path in cairn.home.glob("results/*/*/out")}
        assert results == {"experiment": f"{latest}\n", f"experiment@{other}": f"{other}\n"}
    assert set(attempts(cairn).values()) == {1}


def test_a_running_experiment_keeps_its_name(cairn):
    jobs = {"job": command(f"touch $T/began; {until_exists('end')}")}
    for project in ("asr", "tts"):
        cairn.write(f"{project}/experiment.yaml", json.dumps({"jobs": jobs}))
    cairn.start("run", "asr/experiment.yaml")
    cairn.await_file("began")
    assert "give this one another `name`" in cairn.says("run", "tts/experiment.yaml", status=2)


def test_a_rebuild_brings_back_the_curves_of_the_result_alone(cairn):
    metric = emit("metric", step=bare("$CAIRN_ATTEMPT"), values={"loss": 0.5})
    run = f"{emit('progress', unit='epoch')}; {metric}; [ $CAIRN_ATTEMPT != 2 ]"
    file = cairn.experiment({"train": command(run, retries=1)})
    cairn("run", file), cairn("rerun", "train"), cairn("run", file)
    script = "import cairn; print(cairn.Client().curves('train')['e/train']['loss'].steps)"
    before = cairn.python(script).stdout, cairn.says("plot", "train")
    cairn("doctor", "--rebuild"), cairn("run", file)
    assert (cairn.python(script).stdout, cairn.says("plot", "train")) == before
    assert before[0] == "[2, 3]\n" and "epoch" in before[1]


def test_a_quoted_argument_of_a_function_stays_text(cairn):
    cairn.write(
        "tools.py", "def show(**given):\n    return {'shown': repr(list(given.values()))}\n"
    )
    texts = ["3.10", "12", "1e3", "1_0", "0x10", "-.5", "True", "null", "007", "a b"]
    arguments = ", ".join(f'a{n}: "{text}"' for n, text in enumerate(texts))
    params = f'function: tools.show, values: [shown], arguments: {{{arguments}, b: 3.10, c: "[1]"}}'
    cairn.write("e.yaml", f"jobs:\n  f: {{kind: function, code: [tools.py], with: {{{params}}}}}\n")
    cairn("run", "e.yaml")
    assert cairn.get("f.shown") == repr([*texts, 3.1, [1]])
