"""The speech jobs under the real scheduler."""

import json
import random
import time

import pytest
import torch
from by_hand import toy_speech, write_features
from harness import ROOT, command, eventually

MODEL = {"layers": [{"type": "lstm", "units": 4}, {"type": "dropout", "rate": 0.1}]}


def results(cairn, job):
    return [cairn.path(f"{job}.{name}").read_bytes() for name in ("checkpoint", "learning_rates")]


def test_a_tiny_demo(cairn):
    smaller = ["--set", "jobs.synthetic_speech.with.env.COUNT=30"]
    smaller += ["--set", "jobs.train.with.num_epochs=3"]
    cairn("run", ROOT / "examples/demo/experiment.yaml", "--cpus", 2, *smaller)
    assert "synthetic" in cairn.says("logs", "synthetic_speech")
    sizes = [cairn.get(f"{name}_corpus.utterances") for name in ("train", "dev", "test")]
    assert sizes == ["24", "3", "3"]
    picked = {int(cairn.get(f"{name}.epoch")) for name in ("best", "second_best")}
    assert set(torch.load(cairn.path("average.checkpoint"))["merged_epochs"]) == picked
    errors = json.loads(cairn.get("test_score.word_errors"))
    wrong = errors["substitutions"] + errors["insertions"] + errors["deletions"]
    assert float(cairn.get("test_score.wer")) == pytest.approx(100 * wrong / errors["length"])
    assert "dev_loss_ctc" in cairn.says("plot", "train")
    assert cairn.get("onnx_score.wer") == cairn.get("test_score.wer")


def test_raising_num_epochs_continues_and_keeps_earlier_results(cairn):
    write_features(cairn.folder / "features", toy_speech(40, seed=1))

    def run(epochs, salt):
        training = {"train": "$data", "model": MODEL, "num_epochs": epochs}
        early = {"checkpoint": "$train.checkpoints.2", "features": "$data"}
        jobs = {
            "train": {"kind": "train", "with": training, "salt": salt},
            "early": {"kind": "recognize", "with": early},
        }
        cairn("run", cairn.experiment(jobs, inputs={"data": "features"}))
        return results(cairn, "train"), cairn.path("early.hypotheses")

    three, early = run(3, "in parts")
    six, early_again = run(6, "in parts")
    assert "resuming after 3 epochs" in cairn.says("logs", "train")
    assert early == early_again
    assert six == run(6, "at once")[0]
    assert three == run(3, "at once")[0]


def test_a_gang_lives_through_a_killed_server_and_a_killed_worker(cairn):
    seed = random.randrange(1 << 30)
    print("seed", seed)
    chance = random.Random(seed)
    write_features(cairn.folder / "features", toy_speech(400, seed=1))
    training = {"train": "$data", "model": MODEL, "batch": {"max_sequences": 4}, "num_epochs": 12}

    def submit(name):
        job = {"kind": "train", "with": training, "salt": name, "needs": {"nodes": 2}}
        cairn("submit", cairn.experiment({name: job}, name=name, inputs={"data": "features"}))

    server = cairn.server("--lease", "5s")
    workers = [cairn.worker(), cairn.worker()]
    submit("broken")
    eventually(lambda: "epoch 2/" in cairn.says("logs", "broken", status=None), "two epochs")
    for process in (server, chance.choice(workers)):
        time.sleep(chance.uniform(0, 0.2))
        process.kill()
        process.wait()
    cairn.server("--lease", "5s")
    cairn.worker()
    cairn("wait")
    submit("unbroken")
    cairn("wait")
    assert cairn.jobs("broken")["broken"]["attempts"] > 1
    assert results(cairn, "broken") == results(cairn, "unbroken")


def test_two_ranks_on_two_hosts_give_the_weights_of_one(cairn, two_hosts):
    write_features(cairn.folder / "features", toy_speech(40, seed=1))
    training = {"train": "$data", "model": {"layers": MODEL["layers"][:1]}, "num_epochs": 2}
    jobs = {f"on{n}": {"kind": "train", "with": training, "needs": {"nodes": n}} for n in (1, 2)}
    server = cairn.server("--listen", "10.77.0.1", prefix=two_hosts[0])
    for host in two_hosts:
        cairn.worker(prefix=host, env={"GLOO_SOCKET_IFNAME": "cable,cable"})
    file = cairn.experiment(jobs, inputs={"data": "features"})
    assert cairn.start("run", file, prefix=two_hosts[1]).wait(120) == 0
    server.terminate()
    server.wait()
    assert len(set(cairn.json("info", "on2")["attempts"][0]["workers"])) == 2
    one, two = (torch.load(cairn.path(f"{name}.checkpoint"))["model"] for name in jobs)
    torch.testing.assert_close(one, two, rtol=0, atol=1e-5)


def test_clean_up_spares_what_other_jobs_want(cairn):
    write_features(cairn.folder / "features", toy_speech(40, seed=1))
    training = {"train": "$data", "model": MODEL, "num_epochs": 9, "learning_rate": 0.01}
    train = {
        "kind": "train",
        "with": training | {"keep_epochs": [], "keep_last": 1, "keep_best": 0},
    }
    folder = {"model_dir": "$train.model_dir"}
    ranking = folder | {"learning_rates": "$train.learning_rates", "key": "train_loss_ctc"}
    mine = {
        "third": {"kind": "best_epoch", "with": ranking | {"index": 2}},
        "mean": {"kind": "average_checkpoints", "with": folder | {"epochs": [1, "$third.epoch"]}},
    }
    early = {"checkpoint": "$train.checkpoints.3", "features": "$data"}
    theirs = {"early": {"kind": "recognize", "with": early}}
    for verb, name, jobs in [
        ("submit", "theirs", theirs),
        ("run", "mine", mine),
        ("run", "theirs", theirs),
    ]:
        cairn(verb, cairn.experiment({"train": train, **jobs}, name, inputs={"data": "features"}))
    kept = sorted(int(file.name[6:9]) for file in cairn.path("train.model_dir").glob("*[0-9].pt"))
    assert kept == [1, 3, 7, 8, 9]


def test_clean_up_spares_all_for_a_script_that_reads_the_folder(cairn):
    write_features(cairn.folder / "features", toy_speech(8, seed=1))
    training = {"train": "$data", "model": MODEL, "num_epochs": 4, "keep_epochs": []}
    jobs = {
        "train": {"kind": "train", "with": training | {"keep_last": 1, "keep_best": 0}},
        "script": command('test -e "$MODELS/epoch.001.pt"', env={"MODELS": "$train.model_dir"}),
    }
    cairn("run", cairn.experiment(jobs, inputs={"data": "features"}))
    assert cairn.states()["script"] == "done"


def test_clean_up_spares_nothing_for_jobs_that_are_gone(cairn):
    write_features(cairn.folder / "features", toy_speech(8, seed=1))
    training = {"train": "$data", "model": MODEL, "num_epochs": 6, "keep_epochs": []}
    train = {"kind": "train", "with": training | {"keep_last": 1, "keep_best": 0}}

    def submit(name, output=None, verb="submit"):
        jobs = {"use": command("true", env={"IN": f"$train.{output}"})} if output else {}
        cairn(verb, cairn.experiment({"train": train, **jobs}, name, inputs={"data": "features"}))

    submit("forgotten", "model_dir")
    submit("stays", "checkpoints.2")
    submit("replaced", "checkpoints.4")
    cairn("forget", "forgotten")
    [file] = cairn.home.glob("store/*/*/wanted-epochs.json")
    assert json.loads(file.read_text()) == {"format": 1, "all": False, "best": 0, "epochs": [2, 4]}
    submit("replaced")
    submit("stays", "checkpoints.2", verb="run")
    models = cairn.path("stays/train.model_dir")
    assert sorted(int(file.name[6:9]) for file in models.glob("*[0-9].pt")) == [2, 6]


def test_clean_up_returns_to_a_running_training(cairn):
    write_features(cairn.folder / "features", toy_speech(8, seed=1))
    training = {"train": "$data", "model": MODEL, "num_epochs": 100_000, "keep_epochs": []}
    jobs = {"train": {"kind": "train", "with": training | {"keep_last": 1, "keep_best": 0}}}
    peek = {"peek": command("true", env={"IN": "$train.model_dir"})}
    cairn.server(), cairn.worker()
    cairn("submit", cairn.experiment(jobs | peek, inputs={"data": "features"}))

    def has(epoch):
        return any(cairn.home.glob(f"store/*/*/attempt-1/models/epoch.{epoch:03}.pt"))

    eventually(lambda: has(4), "four epochs")
    assert has(1)
    cairn("submit", cairn.experiment(jobs, inputs={"data": "features"}))
    eventually(lambda: not has(1), "the clean-up")


def test_asking_a_running_training_for_less_is_noted(cairn):
    write_features(cairn.folder / "features", toy_speech(8, seed=1))

    def submit(epochs):
        train = {"kind": "train", "with": {"train": "$data", "model": MODEL, "num_epochs": epochs}}
        return cairn.says("submit", cairn.experiment({"train": train}, inputs={"data": "features"}))

    cairn.server(), cairn.worker()
    submit(100_000)
    cairn.await_state("train", "running")
    assert "first trains on as far as was asked before" in submit(2)
    cairn("cancel", "train")
    submit(2)
    cairn("wait")
    assert torch.load(cairn.path("train.checkpoint"))["epoch"] == 2
