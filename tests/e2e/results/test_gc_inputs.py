"""Nothing deletes what a live experiment reads, by whatever way it gets there."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from by_hand import toy_speech, write_features
from harness import command, eventually


def make(cairn, text, name="base"):
    """Gives the folder that the job made, which has the file m.wav."""
    job = command(f"mkdir d; echo {text} > d/m.wav", outputs={"folder": "d", "model": "d/m.wav"})
    cairn("run", cairn.experiment({"train": job}, name=name))
    return cairn.path(f"{name}/train.folder")


def link(cairn, name, target):
    path = cairn.folder / name
    path.parent.mkdir(exist_ok=True)
    path.symlink_to(target)
    return path


def reading(given):
    return {"jobs": {"use": command("true", env={"IN": "$x"})}, "inputs": {"x": given}}


def through_links(cairn, made):
    link(cairn, "second", link(cairn, "first", made))
    return reading("second/m.wav")


def in_a_folder(cairn, made):
    link(cairn, "data/model", made / "m.wav")
    return reading("data")


def in_a_folder_with_an_id(cairn, made):
    link(cairn, "data/more", link(cairn, "deep/model", made / "m.wav").parent)
    return reading({"path": "data", "id": "v1"})


def in_a_manifest(cairn, made):
    link(cairn, "audio", made)
    cairn.write("list.jsonl", json.dumps({"audio": "audio/m.wav", "text": "a"}) + "\n")
    return reading({"path": "list.jsonl", "manifest": True, "id": "v1"})


def in_a_list(cairn, made):
    return reading(str(cairn.write("files.txt", f"one {made}/m.wav\n")))


WAYS = {
    "file": lambda cairn, made: reading(str(made / "m.wav")),
    "attempt": lambda cairn, made: reading({"path": str(made.parent.parent), "id": "v1"}),
    "results": lambda cairn, made: reading(".cairn/results/base/train/model"),
    "all results": lambda cairn, made: reading(".cairn/results/base"),
    "unused": lambda cairn, made: reading(str(made)) | {"jobs": {"use": command("true")}},
    "code": lambda cairn, made: {"jobs": {"use": command("true", code=[str(made)])}},
    "command": lambda cairn, made: {"jobs": {"use": command(f"cat {made}/m.wav")}},
    "links": through_links,
    "folder": in_a_folder,
    "folder with an id": in_a_folder_with_an_id,
    "manifest": in_a_manifest,
    "list": in_a_list,
}


@pytest.mark.parametrize("way", WAYS)
def test_an_input_stays_until_its_experiment_is_forgotten(cairn, way):
    made, unwanted = make(cairn, "first"), make(cairn, "other", name="other")
    cairn("submit", cairn.experiment(**WAYS[way](cairn, made), name="user"))
    make(cairn, "second")
    cairn("forget", "other")
    cairn("gc", "--apply")
    assert ((made / "m.wav").read_text(), unwanted.exists()) == ("first\n", False)
    cairn("forget", "user")
    cairn("gc", "--apply")
    assert not made.exists()


def test_an_input_stays_when_its_job_is_run_again(cairn):
    made = make(cairn, "first")
    cairn("submit", cairn.experiment(**reading(str(made)), name="user"))
    cairn("rerun", "base/train")
    assert make(cairn, "first") != made
    assert cairn.json("gc", "--apply").get("total_count", 0) == 0
    assert (made / "m.wav").exists()


def test_each_experiment_keeps_its_own_path_to_a_shared_job(cairn):
    made = make(cairn, "first")
    cairn("submit", cairn.experiment(**reading(str(made / "m.wav")), name="one"))
    cairn("submit", cairn.experiment(**reading(str(cairn.write("copy", "first\n"))), name="two"))
    cairn("forget", "base")
    cairn("gc", "--apply")
    cairn("run", "one.yaml")


def test_an_experiment_that_makes_way_for_a_namesake_keeps_its_inputs(cairn):
    made = make(cairn, "first")
    cairn("submit", cairn.experiment({"use": command("true", code=[str(made)])}, name="user"))
    cairn("submit", cairn.write("other/user.yaml", json.dumps({"jobs": {"a": command("true")}})))
    cairn("forget", "base")
    cairn("gc", "--apply")
    assert made.exists()


@pytest.mark.parametrize("how", ["forget", "rename", "forget, with no record"])
def test_a_link_under_results_stays_while_it_is_an_input(cairn, how):
    make(cairn, "first")
    path = cairn.home / "results/base/train/model"
    job = command('cp "$IN" out', env={"IN": "$x"}, outputs={"out": "out"})
    file = cairn.experiment({"use": job}, name="user", inputs={"x": str(path)})
    cairn("submit", file)
    if how.endswith("no record"):  # As in a workspace of the first release.
        shutil.rmtree(cairn.home / "inputs")
    if how == "rename":
        cairn("run", cairn.experiment({"renamed": command("true")}, name="base"))
    else:
        cairn("forget", "base")
    cairn("gc", "--apply")
    cairn("run", file)
    assert cairn.get("use.out") == "first"
    cairn("forget", "user", *["base"] * (how == "rename"))
    cairn("gc", "--apply")
    assert not os.path.lexists(path)


def test_links_that_lead_in_circles_end(cairn):
    made = make(cairn, "first")
    for name, target in {"a": "b", "b": "a", "up": "..", "out": "../other"}.items():
        link(cairn, f"data/{name}", target)
    link(cairn, "other/back", "../data")
    cairn("submit", cairn.experiment(**reading({"path": "data", "id": "v1"}), name="user"))
    cairn("forget", "base")
    cairn("gc", "--apply")
    assert not made.exists()


def test_a_training_spares_a_checkpoint_that_is_an_input(cairn):
    write_features(cairn.folder / "features", toy_speech(40, seed=1))
    model = {"layers": [{"type": "lstm", "units": 4}]}
    training = {"train": "$data", "model": model, "num_epochs": 100_000, "keep_epochs": []}
    jobs = {"train": {"kind": "train", "with": training | {"keep_last": 2, "keep_best": 0}}}
    running = cairn.start("run", cairn.experiment(jobs, inputs={"data": "features"}))

    def saved():
        paths = cairn.home.glob("store/*/*/attempt-1/models/epoch.*[0-9].pt")
        return {int(path.name.split(".")[1]): path for path in paths}

    eventually(saved, "a checkpoint")
    trainer = int(subprocess.check_output(["pgrep", "-f", f"cairn-torch {cairn.home}"]))
    os.kill(trainer, signal.SIGSTOP)
    epoch, checkpoint = max(saved().items())
    cairn("submit", cairn.experiment(**reading(str(checkpoint)), name="user"))
    os.kill(trainer, signal.SIGCONT)
    eventually(lambda: max(now := saved()) > epoch + 2 and epoch + 1 not in now, "the clean-up")
    assert checkpoint.exists()
    running.terminate()
