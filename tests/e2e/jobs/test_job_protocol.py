"""What a job process is given, and what becomes of what it reports (docs/writing/jobs.md)."""

import json
import signal

import pytest
from harness import command, emit, eventually, memory_of, until_exists


def test_a_job_sees_its_variables_and_not_the_token(cairn):
    run = 'env -0 > env; cp "$CAIRN_JOB" job; grep Sig[IB] /proc/self/status > signals; cat'
    outputs = {name: name for name in ("env", "job", "signals")}
    tricky = "a b; $(touch pwned) `x` 'é'\n"
    job = command(run, env={"TEXT": tricky}, outputs=outputs, needs={"cpu": 3})
    secret = {"CAIRN_TOKEN": "secret", "INHERITED": "yes", "RANK": "1", "WORLD_SIZE": "2"}
    cairn("run", cairn.experiment({"a": job}), "--cpus", 3, env=secret)
    env = dict(entry.split("=", 1) for entry in cairn.get("a.env").split("\0") if entry)
    assert not {"CAIRN_TOKEN", "RANK", "WORLD_SIZE"} & set(env)
    expected = {"TEXT": tricky, "INHERITED": "yes", "CAIRN_ATTEMPT": "1", "OMP_NUM_THREADS": "3"}
    expected |= {"CUDA_VISIBLE_DEVICES": "", "CAIRN_RESUME": "", "CAIRN_CODE": ""}
    assert {name: env[name] for name in expected} == expected
    file = json.loads(cairn.get("a.job"))
    assert (file["format"], file["name"], file["params"]["env"]) == (1, "e/a", {"TEXT": tricky})
    # The C library keeps two real-time signals for itself.
    masks = [int(line.split()[1], 16) & 0x7FFFFFFF for line in cairn.get("a.signals").splitlines()]
    assert masks == [0, 0]


def test_a_list_arrives_in_a_variable_with_an_item_on_each_line(cairn):
    each = command('echo "$N" > out', env={"N": "$n"}, outputs={"out": "out"})
    total = command(
        'cat $FILES > out; echo "$N" >> out',
        env={"FILES": "$each.out", "N": "$n"},
        outputs={"out": "out"},
    )
    cairn(
        "run",
        cairn.experiment(
            {"each": each | {"for": {"n": ["a b", "c"]}}, "all": total | {"over": ["n"]}}
        ),
    )
    assert cairn.get("all.out") == "a b\nc\na b\nc"


def test_a_failure_blocks_what_follows_and_lets_the_rest_finish(cairn):
    jobs = {
        "bad": command("echo partial > out; echo the last words; exit 3", outputs={"out": "out"}),
        "after": command("true", env={"IN": "$bad.out"}),
        "forgetful": command("true", outputs={"out": "out.txt"}),
        "mute": command("true", values=["score"]),
        "crash": command("kill -SEGV $$"),
        "explained": command(emit("error", message="no such speaker") + "; exit 1"),
        "absent": command(["no-such-program"]),
        "fine": command("true"),
    }
    assert "the last words" in cairn.says("run", cairn.experiment(jobs), status=1)
    assert {name: (job["state"], job.get("detail", "")) for name, job in cairn.jobs().items()} == {
        "bad": ("failed", "exit status 3"),
        "after": ("blocked", "needs bad.out, but bad failed"),
        "forgetful": ("failed", "it ended without making the output 'out' (out.txt)"),
        "mute": ("failed", "it ended without reporting the value 'score' in a `value` event"),
        "crash": ("failed", "killed by signal 11 (Segmentation fault)"),
        "explained": ("failed", "no such speaker"),
        "absent": ("failed", "cannot start no-such-program: No such file or directory"),
        "fine": ("done", ""),
    }
    cairn("get", "bad.out", status=1)
    assert not (cairn.home / "results/e/bad").exists()


def test_values_and_curves_reach_other_jobs_and_the_user(cairn):
    script = """
import json, os
with open(os.environ["CAIRN_EVENTS"], "a") as events:
    for step, loss in enumerate([2.0, float("nan"), 0.5]):
        print(json.dumps({"event": "metric", "step": step, "values": {"loss": loss}}), file=events)
    print("not json", file=events)
    events.write(json.dumps({"event": "value", "output": "best", "value": {"scale": 0.25}}))
"""
    jobs = {
        "tune": command(["python", "-c", script], values=["best"]),
        "use": command('echo "$S" > out', env={"S": "$tune.best.scale"}, outputs={"out": "out"}),
        "typo": command("true", env={"S": "$tune.best.scael"}),
    }
    cairn("run", cairn.experiment(jobs), status=1)
    assert cairn.get("use.out") == cairn.get("tune.best.scale") == "0.25"
    assert "did you mean 'scale'" in cairn.jobs()["typo"]["detail"]
    (curve,) = cairn.json("plot", "tune")["jobs"][0]["curves"]
    assert (curve["steps"], curve["values"][::2]) == ([0, 1, 2], [2.0, 0.5])
    assert "skipped line 4 of $CAIRN_EVENTS" in cairn.says("logs", "tune")


def test_a_job_that_needs_a_part_starts_once_that_is_published(cairn):
    producer = [
        "echo first > model",
        emit("publish", output="checkpoints.1", path="model"),
        until_exists("consumed"),
        "echo overwritten > model",
    ]
    jobs = {
        "train": command("; ".join(producer), parts=["checkpoints"]),
        "early": command('touch "$T/consumed"', env={"IN": "$train.checkpoints.1"}),
        "never": command("true", env={"IN": "$train.checkpoints.2"}),
    }
    cairn("run", cairn.experiment(jobs), "--cpus", 2, status=1)
    assert cairn.states() == {"train": "done", "early": "done", "never": "blocked"}
    assert cairn.get("train.checkpoints.1") == "first"
    assert "train ended without making it" in cairn.says("why", "never")


def test_a_new_attempt_gets_published_parts_and_the_resume_state(cairn):
    step = [
        'N=$(( $(cat "$CAIRN_RESUME" 2>/dev/null || echo 0) + 1 ))',
        "mkdir -p parts; echo $N > parts/$N; echo $N > state",
        emit("publish", output="parts.$N", path="parts/$N"),
        emit("resume", path="state"),
        "[ $N = 4 ] && cat parts/* > all",
    ]
    # Three failures with one retry: each attempt made progress.
    job = command("; ".join(step), outputs={"all": "all"}, parts=["parts"], retries=1)
    cairn("run", cairn.experiment({"a": job}))
    assert cairn.get("a.all").split() == ["1", "2", "3", "4"]
    assert cairn.jobs()["a"]["attempts"] == 4


def test_saving_the_same_state_again_is_no_progress(cairn):
    job = command(f"echo 1 > state; {emit('resume', path='state')}; exit 1", retries=2)
    cairn("run", cairn.experiment({"a": job}), status=1)
    assert cairn.jobs()["a"]["attempts"] == 3


def test_a_state_that_only_differs_does_not_excuse_failures_for_ever(cairn):
    job = command(f"echo $CAIRN_ATTEMPT > state; {emit('resume', path='state')}; exit 1", retries=1)
    cairn("run", cairn.experiment({"a": job}), status=1)
    assert cairn.jobs()["a"]["attempts"] == 22


@pytest.mark.parametrize("path", ["../escape", "/etc/hostname", "a/../../escape"])
def test_outputs_cannot_leave_the_folder(cairn, path):
    declared = command("true", outputs={"out": path})
    assert "outside the job's folder" in cairn.says(
        "run", cairn.experiment({"a": declared}), status=2
    )
    published = command(emit("publish", output="p.1", path=path) + "; sleep 100", parts=["p"])
    assert "outside the job's folder" in cairn.says(
        "run", cairn.experiment({"a": published}), status=1
    )


def test_output_names_cannot_leave_the_folder(cairn):
    cairn("run", cairn.experiment({"a": command("touch x", outputs={"../x": "x"})}), status=2)
    cairn("run", cairn.experiment({"a": command(emit("value", output="../x", value=1))}), status=1)
    swept = command("touch x", env={"V": "$v"}, outputs={"x": "x"}) | {
        "for": {"v": ["../../../up"]}
    }
    cairn("run", cairn.experiment({"a": swept}))
    assert [path.name for path in (cairn.home / "results/e").iterdir()] == [
        "a[v=..%2F..%2F..%2Fup]"
    ]


def test_floods_and_raw_bytes_harm_nothing(cairn):
    server, worker = cairn.server(), cairn.worker()
    cairn("run", cairn.experiment({"warm": command("sleep 0.1")}))
    before = [memory_of(process.pid) for process in (server, worker)]
    # The worker notes the long event in the log once that line has ended, so the job's last line
    # goes before that end.
    flood = (
        'head -c 2200M /dev/zero; head -c 200M /dev/zero >> "$CAIRN_EVENTS"; '
        r"printf '\n\377\376 end\n'; "
        r"""printf '\n{"event": "error", "message": "bad \377 byte"}\n' >> "$CAIRN_EVENTS"; """
        "exit 1"
    )
    cairn("run", cairn.experiment({"loud": command(flood)}), status=1)
    assert cairn.jobs()["loud"]["detail"] == "bad \ufffd byte"
    assert "\ufffd\ufffd end" in cairn.json("info", "loud")["log_tail"]
    assert cairn("logs", "loud", "-n", 2, text=False).stdout == (
        b"\xff\xfe end\ncairn: skipped line 1 of $CAIRN_EVENTS: it is longer than 1 MiB\n"
    )
    assert cairn.count_bytes("logs", "loud") > 2200 << 20
    for process, peak in zip((server, worker), before, strict=True):
        assert memory_of(process.pid) < peak + (32 << 20)
    for file in cairn.home.glob("store/*/*/attempt-1.*"):
        file.unlink()


def test_events_wait_on_disk_while_the_server_is_away(cairn):
    script = f"""{until_exists("go")}
seq 200000 | sed 's/.*/{{"event": "metric", "step": &, "values": {{"x": &}}}}/' >> "$CAIRN_EVENTS"
touch "$T/written"
"""
    server, _ = cairn.server(), cairn.worker()
    cairn("submit", cairn.experiment({"a": command(f'touch "$T/started"; {script}')}))
    cairn.await_file("started")
    server.send_signal(signal.SIGKILL)
    server.wait()
    cairn.write("go", "")
    eventually((cairn.folder / "written").exists)
    cairn.server()
    cairn("wait")
    (curve,) = cairn.json("plot", "a")["jobs"][0]["curves"]
    assert curve["steps"] == list(range(1, 200001))


def test_the_protocols_variables_cannot_be_set(cairn):
    file = cairn.experiment({"a": command("true", env={"CAIRN_EVENTS": "mine"})})
    assert "cairn sets CAIRN_EVENTS" in cairn.says("plan", file, status=2)


def test_a_variable_that_is_too_long_is_named(cairn):
    file = cairn.experiment({"a": command("true", env={"FILES": "x" * 140_000})})
    assert "env: FILES is longer than the 128 KiB" in cairn.says("run", file, status=1)


def test_a_skipped_line_has_no_effect(cairn):
    lines = [
        emit("metric", step=1, values={"a": 1, "b": None}),
        emit("metric", step=1e30, values={"a": 2}),
        emit("metric", step=3, values={"c": 3}),
    ]
    cairn("run", cairn.experiment({"a": command("; ".join(lines))}))
    assert [curve["name"] for curve in cairn.json("plot", "a")["jobs"][0]["curves"]] == ["c"]
    assert cairn.says("logs", "a").count("skipped line") == 2


def test_a_limit_of_centuries_is_not_reached(cairn):
    needs = {"time": "9999999999s", "silence": "9999999999s"}
    cairn("run", cairn.experiment({"a": command("sleep 0.3", needs=needs)}))
    assert cairn.states() == {"a": "done"}
