"""cairn.job: what a function or a script reports, saves and resumes from."""

import json
import signal

import pytest
from harness import eventually

from .test_python_recipes import recipe

LOOP = """
import os, time
from pathlib import Path
from cairn import job

def loop(epochs):
    first = int(job.resume_path().read_text()) + 1 if job.resume_path() else 1
    os.chdir("/")
    for epoch in range(first, epochs + 1):
        job.log(epoch, {"dev/loss": 1 / epoch}, attempt=job.info().attempt)
        job.progress(epoch, epochs, "epoch")
        while epoch == 3 and not job.preempted():
            Path(os.environ["T"], "waiting").touch()
            time.sleep(0.02)
        if job.preempted():
            with job.checkpoint() as path:
                path.write_text(str(epoch))
            return
        with job.checkpoint(epoch) as path:
            path.write_text(str(epoch))
            if (epoch, job.info().attempt) == (5, 2):
                raise OSError("torn")

if __name__ == "__main__":
    loop(job.param("EPOCHS", 1))
"""


@pytest.mark.parametrize(
    "add",
    [
        "@cairn.function(parts=['checkpoints'], retries=1)\n"
        "def train():\n    import own\n    own.loop(5)\n"
        "t = e.add(train())",
        "t = e.command('train', run='python -m own', env={'EPOCHS': 5}, code=['own.py'],"
        " parts=['checkpoints'], retries=1)",
    ],
    ids=["function", "command"],
)
def test_a_loop_of_ones_own_resumes_after_a_notice_and_after_a_torn_checkpoint(cairn, add):
    cairn.write("own.py", LOOP)
    use = "\ne.command('early', run=['cp', t.checkpoints[2], 'copy'], outputs={'copy': 'copy'})"
    file = recipe(cairn, add + use)
    run = cairn.start("run", file, "--cpus", 2)
    cairn.await_file("waiting")
    eventually(lambda: cairn.states()["early"] == "done", "a checkpoint to be used mid-run")
    run.send_signal(signal.SIGTERM)
    run.wait()
    cairn("run", file)
    outcomes = [attempt["outcome"] for attempt in cairn.json("info", "train")["attempts"]]
    assert outcomes == ["preempted", "error", "succeeded"]
    curves = {c["name"]: c["values"] for c in cairn.json("plot", "train")["jobs"][0]["curves"]}
    assert curves["attempt"] == [1, 1, 1, 2, 3]
    assert [cairn.get(f"train.checkpoints.{n}") for n in (1, 2, 4, 5)] == ["1", "2", "4", "5"]


def test_a_job_reports_values_and_publishes_files_while_it_runs(cairn):
    body = """
        @cairn.function(outputs={"early": "early.txt"}, values=["score"], parts=["shards"])
        def make():
            import os, time
            Path("early.txt").write_text("early")
            cairn.job.publish("early", "early.txt")
            os.mkdir("inner")
            os.chdir("inner")
            Path("first").write_text(" shard")
            cairn.job.publish("shards.a", Path("first"))
            cairn.job.value("score", {"wer": [1.5]})
            while not Path(os.environ["T"], "go").exists():
                time.sleep(0.02)

        made = e.add(make())
        run = 'cat "$A" "$B" > out; touch "$T/go"'
        env = {"A": made.early, "B": made.shards["a"]}
        e.command("use", run=run, env=env, outputs={"o": "out"})
        """
    cairn("run", recipe(cairn, body), "--cpus", 2)
    assert cairn.get("use.o") == "early shard"
    assert json.loads(cairn.get("make.score")) == {"wer": [1.5]}


def test_a_checkpoint_may_be_a_folder_and_replace_one(cairn):
    script = """
import contextlib, os
from cairn import job

def save(key, name, torn=False):
    with contextlib.suppress(EOFError), job.checkpoint(key, suffix="") as path:
        (path / "inner").mkdir(parents=True)
        (path / "inner" / name).touch()
        if torn:
            raise EOFError

if job.resume_path():
    job.value("resumed", os.listdir(job.resume_path() / "inner"))
    save(1, "kept")
else:
    for key in (None, 2):
        save(key, "old")
        save(key, "new")
        save(key, "torn", torn=True)
    raise SystemExit(3)
"""
    cairn.python(script, status=3)
    folder = cairn.folder / "checkpoints"
    saved = sorted(str(path.relative_to(folder)) for path in folder.glob("*/*/*"))
    assert saved == ["2/inner/new", "state/inner/new"]
    cairn.write("own.py", script.replace("(None, 2)", "[None]"))
    job = "run='python -m own', code=['own.py'], values=['resumed'], parts=['checkpoints']"
    cairn("run", recipe(cairn, f"e.command('j', {job}, retries=1)"))
    assert json.loads(cairn.get("j.resumed")) == ["new"]
    assert (cairn.path("j.checkpoints.1") / "inner/kept").exists()


def test_a_loop_also_runs_by_hand(cairn, tmp_path):
    script = LOOP.replace('os.chdir("/")', "")
    cairn.python(script, env={"EPOCHS": "2"})
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["1.pt", "2.pt"]
