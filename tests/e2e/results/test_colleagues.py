"""Taking finished jobs from other people's stores."""

import json
import shutil

import pytest
from by_hand import toy_speech, write_features
from harness import Cairn, bare, command, emit, overwrite_unnoticed

MAKE = 'echo make >> "$T/ran"; mkdir -p d/e; date +%N > d/e/f; ln -s e/f d/link; echo said so'
JOBS = {
    "make": command(MAKE, outputs={"folder": "d", "file": "d/e/f"}),
    "use": command(
        'echo use >> "$T/ran"; cat "$F/link" > out',
        env={"F": "$make.folder"},
        outputs={"out": "out"},
    ),
}


@pytest.fixture
def colleague(cairn, tmp_path):
    (tmp_path / "colleague").mkdir()
    cairn.write(".cairn/site.yaml", "colleagues: [../colleague]")
    return Cairn(tmp_path / "colleague")


def snapshot(folder):
    return {path: path.lstat().st_ctime_ns for path in folder.rglob("*")}


def test_finished_jobs_are_taken_and_outlive_the_colleagues_store(cairn, colleague):
    colleague("run", colleague.experiment(JOBS, name="hers"))
    made, before = colleague.get("use.out"), snapshot(colleague.home)
    more = command('cat "$F" > out', env={"F": "$make.file"}, outputs={"out": "out"})
    file = cairn.experiment(JOBS | {"more": more})
    assert cairn.json("plan", file)["counts"] == {"done": 2, "new": 1}
    assert not list(cairn.home.glob("store/*/*"))
    assert f"2 finished jobs copied from {colleague.home}" in cairn.says("submit", file)
    assert snapshot(colleague.home) == before

    shutil.rmtree(colleague.folder)
    assert "see `colleagues` in site.yaml" in cairn.says("run", file)
    assert (cairn.get("use.out"), cairn.get("more.out"), cairn.lines("ran")) == (made, made, [])
    assert cairn("logs", "make").stdout == "said so\n"
    assert not any(job.get("stale") for job in cairn.jobs().values())
    record = json.loads((cairn.home / "results/e/make/provenance.json").read_text())
    assert [attempt["workspace"] for attempt in record["attempts"]] == [str(colleague.home)]
    cairn("gc", "--apply")
    cairn("verify")
    cairn("doctor", "--rebuild")
    assert cairn.json("plan", file)["counts"] == {"done": 3}


def test_a_rerun_really_runs(cairn, colleague):
    colleague("run", colleague.experiment(JOBS))
    cairn("run", cairn.experiment(JOBS))
    cairn("rerun", "make")
    cairn("run", "e.yaml")
    assert cairn.lines("ran") == ["make", "use"]


def test_a_job_that_failed_here_is_taken_and_keeps_its_own_attempt(cairn, colleague):
    jobs = {"job": command('echo "$T"; cp "$T/file" out', outputs={"out": "out"})}
    cairn("run", cairn.experiment(jobs), status=1)
    colleague.write("file", "hers")
    colleague("run", colleague.experiment(jobs))
    cairn("run", "e.yaml")
    assert cairn.get("job.out") == "hers"
    assert "No such file" in cairn.says("logs", "job", "--attempt", 1)
    assert cairn("logs", "job").stdout == f"{colleague.folder}\n"


def plotted(who):
    [job] = who.json("plot", "job")["jobs"]
    curves = {it["name"]: dict(zip(it["steps"], it["values"], strict=True)) for it in job["curves"]}
    return job["step_unit"], curves


@pytest.mark.parametrize("source", ["workspace", "shared folder"])
@pytest.mark.parametrize("failed_here", [False, True])
def test_a_job_comes_with_its_curves_and_no_others(cairn, colleague, source, failed_here):
    steps = [
        emit("progress", unit="epoch"),
        'for step in $(cat "$T/steps"); do',
        emit("metric", step=bare("$step"), values={"loss": bare("0.$step")}),
        "done",
        emit("update_metric", step=100, values={"loss": 3}),
        '[ -e "$T/works" ]',
    ]
    jobs = {"job": command("\n".join(steps))}
    if failed_here:
        cairn.write("steps", "1 7")
        cairn("run", cairn.experiment(jobs), status=1)
    colleague.write("works", "")
    colleague.write("steps", "8 9")
    colleague("run", colleague.experiment(jobs))
    colleague.write("steps", "1 2")
    colleague("rerun", "job")
    colleague("run", "e.yaml")
    if source == "shared folder":
        colleague("share", cairn.folder / "lent", "--everyone")
        cairn.write(".cairn/site.yaml", "colleagues: [../lent]")

    assert "1 finished job copied" in cairn.says("run", cairn.experiment(jobs))
    hers = ("epoch", {"loss": {1: 0.1, 2: 0.2}, "update/loss": {100: 3}})
    assert plotted(cairn) == plotted(colleague) == hers
    usage = cairn.json("usage")
    assert (usage["total"]["attempts"], usage["adopted_job_count"]) == (failed_here, 1)
    cairn("doctor", "--rebuild")
    cairn("run", "e.yaml")
    assert plotted(cairn) == hers


def test_what_rests_on_other_results_than_ours_is_made_here(cairn, colleague):
    cairn("run", cairn.experiment({"make": JOBS["make"]}))
    colleague("run", colleague.experiment(JOBS))
    assert "use is not taken from" in cairn.says("run", cairn.experiment(JOBS))
    assert cairn.get("use.out") == cairn.get("make.file") != colleague.get("make.file")


@pytest.mark.parametrize("damage", ["bytes", "path", "record"])
def test_a_damaged_result_is_not_taken(cairn, colleague, damage):
    jobs = {"job": command("echo right > out", outputs={"out": "out"})}
    colleague("run", colleague.experiment(jobs))
    output = colleague.path("job.out")
    record = output.parent.parent / "provenance.json"
    if damage == "bytes":
        overwrite_unnoticed(output, "wrong\n")
    elif damage == "path":
        shutil.copy2(output, colleague.home / "elsewhere")
        record.write_text(record.read_text().replace("attempt-1/out", "../../../elsewhere"))
    else:
        record.write_text(record.read_text()[:100])
    assert "copied" not in cairn.says("run", cairn.experiment(jobs))
    assert cairn.get("job.out") == "right"
    assert [each["outcome"] for each in cairn.json("info", "job")["attempts"]] == ["succeeded"]
    assert not list(cairn.home.rglob(".borrowing"))


def test_a_training_that_was_taken_can_be_extended(cairn, colleague):
    def train(who, epochs):
        write_features(who.folder / f"features{epochs}", toy_speech(40, seed=1))
        model = {"layers": [{"type": "lstm", "units": 4}]}
        job = {"kind": "train", "with": {"train": "$data", "model": model, "num_epochs": epochs}}
        return who.says("run", who.experiment({"train": job}, inputs={"data": f"features{epochs}"}))

    train(colleague, 2)
    assert "1 finished job copied" in train(cairn, 2)
    shutil.rmtree(colleague.home)
    train(cairn, 3)
    assert "resuming after 2 epochs" in cairn.says("logs", "train")
    cairn("verify")
