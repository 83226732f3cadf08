"""Attempts, kills and ranks change nothing in what a training arrives at."""

import random
import signal
import time

import pytest
import torch
from by_hand import Attempts, Job, read_scores, toy_speech, write_features
from harness import eventually

LSTM = [{"type": "normalize"}, {"type": "stack", "frames": 2}, {"type": "lstm", "units": 8}]
# Everything that has state or draws random numbers.
RESTLESS = {
    "model": {"layers": [*LSTM, {"type": "dropout", "rate": 0.2}, {"type": "batch_norm"}]},
    "batch": {"max_sequences": 3, "sort_window": 20},
    "spec_augment": {},
    "schedule": {"type": "newbob", "threshold": -0.5, "decay": 0.8},
    "learning_rate": 0.01,
    "warmup_steps": 50,
    "sub_epochs": 2,
    "accumulate_batches": 2,
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    sizes = {"train": 601, "dev": 31}
    return {name: write_features(folder / name, toy_speech(n, n)) for name, n in sizes.items()}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, data):
    return Job(tmp_path_factory.mktemp("unbroken"), "train", **data, **RESTLESS, num_epochs=6).ok()


def outputs(job):
    files = [job / "learning_rates", job / "checkpoint.pt", *(job / "models").iterdir()]
    return {file.name: file.read_bytes() for file in files}


def wait_until_training(job):
    deadline = time.monotonic() + 120
    while not ((job / "events").exists() and '"progress"' in (job / "events").read_text()):
        if job.process.poll() is not None:
            return
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_extending_and_shortening(tmp_path, data, unbroken):
    attempts = Attempts(tmp_path, data | RESTLESS)
    three = attempts.run(num_epochs=3)
    assert outputs(attempts.run(num_epochs=6)) == outputs(unbroken)
    again = attempts.run(num_epochs=3)
    assert not again.events("resume")
    assert outputs(again) | {"epoch.003.opt.pt": outputs(three)["epoch.003.opt.pt"]} == outputs(
        three
    )
    assert outputs(attempts.run(num_epochs=6)) == outputs(unbroken)


def test_by_hand_it_resumes_from_its_folder_and_removes_nothing(tmp_path, data, unbroken):
    params = data | RESTLESS
    job = Job(tmp_path, "train", **params, num_epochs=6)
    wait_until_training(job)
    job.process.terminate()
    assert job.wait() == -signal.SIGTERM and "saved epoch" in job.log
    for epochs in (6, 2, 6):
        job = Job(tmp_path, "train", supervised=False, **params, num_epochs=epochs).ok()
        assert "resuming" in job.log and torch.load(job / "checkpoint.pt")["epoch"] == epochs
    assert outputs(job) == outputs(unbroken)


def finish_despite_signals(attempts, signals):
    seed = random.randrange(1 << 30)
    print("seed", seed)
    chance = random.Random(seed)
    hits = 0
    for number in signals:
        wait_until_training(attempts.start(num_epochs=6))
        time.sleep(chance.uniform(0, 0.08))
        chance.choice(attempts.gang).process.send_signal(number)
        codes = attempts.collect()
        hits += -number in codes
        if number == signal.SIGTERM:
            assert set(codes) <= {0, -signal.SIGTERM}
    assert hits > 0
    return attempts.run(num_epochs=6)


def test_random_kills(tmp_path, data, unbroken):
    attempts = Attempts(tmp_path, data | RESTLESS)
    last = finish_despite_signals(attempts, [signal.SIGTERM, signal.SIGKILL] * 3)
    assert outputs(last) == outputs(unbroken)


@pytest.mark.parametrize("average_every", [None, 4])
def test_random_kills_of_one_rank_end_the_gang_and_change_nothing(tmp_path, data, average_every):
    params = data | RESTLESS | {"average_every": average_every}
    expected = Attempts(tmp_path / "unbroken", params, ranks=2).run(num_epochs=6)
    scores = read_scores(expected / "learning_rates")
    assert scores[6]["dev_loss_ctc"] < scores[1]["dev_loss_ctc"] / 2
    last = finish_despite_signals(
        Attempts(tmp_path, params, ranks=2), [signal.SIGTERM, signal.SIGKILL]
    )
    assert outputs(last) == outputs(expected)


def test_ranks_give_the_weights_of_one(tmp_path, data):
    # The last batch has one sequence, so two ranks have none. The wide layers fill several buckets.
    wide = [{"type": "linear", "units": 1100}, {"type": "linear", "units": 1000}]
    params = {"train": data["dev"], "dev": data["dev"], "model": {"layers": LSTM + wide}}
    params |= {"batch": {"max_sequences": 10}, "optimizer": {"type": "adam", "epsilon": 1e-3}}
    one, three = (Attempts(tmp_path / str(n), params, n).run(num_epochs=2) for n in (1, 3))
    torch.testing.assert_close(
        *(torch.load(job / "checkpoint.pt")["model"] for job in (one, three))
    )
    scores = [read_scores(job / "learning_rates")[2] for job in (one, three)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-4)


@pytest.mark.parametrize(("average_every", "left_out"), [(None, 4), (2, 2)])
def test_ranks_count_what_they_leave_out_together(tmp_path, average_every, left_out):
    # A rank that updates its own weights skips only its own half of the batch.
    sequences = toy_speech(16, seed=1)
    sequences["toy-1-0"][0][:] = float("nan")
    features = write_features(tmp_path / "data", sequences)
    params = {"train": features, "dev": features, "model": {"layers": LSTM}, "non_finite": "skip"}
    params |= {"batch": {"max_sequences": 4}, "average_every": average_every}
    scores = read_scores(Attempts(tmp_path, params, ranks=2).run() / "learning_rates")[1]
    assert (scores["train_left_out"], scores["dev_left_out"]) == (left_out, 1)


def test_save_interval_and_clean_up(tmp_path, data, unbroken):
    def files(job):
        return {file.name[6:] for file in (job / "models").iterdir()}

    attempts = Attempts(tmp_path / "interval", data | RESTLESS | {"save_interval": 4})
    assert files(attempts.run(num_epochs=6)) == {"004.pt", "006.pt", "006.opt.pt"}
    assert "without keeping its checkpoint" in attempts.start(num_epochs=5).error()

    keep = {"keep_epochs": [1], "keep_last": 3, "keep_best": 0}
    attempts = Attempts(tmp_path / "clean", data | RESTLESS | keep)
    attempts.run(num_epochs=5)
    job = attempts.run(num_epochs=6)
    assert files(job) == {"001.pt", "004.pt", "005.pt", "006.pt", "006.opt.pt"}
    assert set(attempts.published) == {f"models/epoch.00{n}.pt" for n in (1, 5, 6)}
    assert outputs(job).items() <= outputs(unbroken).items()


def test_a_failed_save_is_tried_again(tmp_path, data, unbroken):
    obstacle = tmp_path / "models/epoch.001.opt.pt"
    obstacle.mkdir(parents=True)
    job = Job(tmp_path, "train", **data, **RESTLESS)
    while "trying again" not in job.log and job.process.poll() is None:
        time.sleep(0.01)
    obstacle.rmdir()
    assert outputs(job.ok())["epoch.001.pt"] == outputs(unbroken)["epoch.001.pt"]


def test_a_kill_while_saving_changes_nothing(tmp_path, data, unbroken):
    # The save of epoch 3 has written its weights, and waits at this obstacle for its second file.
    (tmp_path / "1/0/models/epoch.003.opt.pt").mkdir(parents=True)
    attempts = Attempts(tmp_path, data | RESTLESS)
    job = attempts.start(num_epochs=6)
    eventually(lambda: "trying again" in job.log, "the save to fail")
    job.process.kill()
    assert attempts.collect() == [-signal.SIGKILL] and (job / "models/epoch.003.pt").exists()
    assert outputs(attempts.run(num_epochs=6)) == outputs(unbroken)


def test_sigterm_does_not_wait_for_the_next_averaging(tmp_path, data):
    wide = [*LSTM, {"type": "linear", "units": 500}, {"type": "linear", "units": 500}]
    params = {"train": data["train"], "model": {"layers": wide}, "batch": {"max_sequences": 2}}
    params["average_every"] = 300
    expected = Attempts(tmp_path / "unbroken", params, ranks=2).run()
    attempts = Attempts(tmp_path, params, ranks=2)
    wait_until_training(attempts.start())
    attempts.gang[1].process.terminate()
    assert attempts.collect() == [-signal.SIGTERM] * 2
    assert "saved epoch 1 after step 0" in attempts.gang[0].log
    assert outputs(attempts.run()) == outputs(expected)


def test_averaging_gives_the_mean_of_the_ranks_own_updates(tmp_path):
    sequences = toy_speech(2, seed=3)
    sequences = {id: (frames, "ab c") for id, (frames, _) in sequences.items()}
    params = {"model": {"layers": LSTM[1:]}, "learning_rate": 0.1}

    def weights(name, own, ranks=1, **more):
        features = write_features(tmp_path / name / "data", own)
        job = Attempts(tmp_path / name, params | {"train": features} | more, ranks).run()
        return torch.load(job / "checkpoint.pt")["model"]

    first, second = (weights(id, {id: sequences[id]}) for id in sequences)
    mean = {name: (first[name] + second[name]) / 2 for name in first}
    torch.testing.assert_close(weights("gang", sequences, 2, average_every=1), mean)


@pytest.mark.parametrize("split", ["train", "dev"])
def test_bad_data_on_one_rank_ends_all_and_is_named(tmp_path, data, split):
    sequences = toy_speech(8, seed=1)
    sequences["broken"] = (sequences["toy-1-0"][0] * float("nan"), "ab")
    params = data | {split: write_features(tmp_path / "bad", sequences), "model": {"layers": LSTM}}
    attempts = Attempts(tmp_path, params, ranks=2)
    attempts.start()
    assert attempts.collect() == [1, 1]
    assert sorted("not finite for 'broken'" in job.log for job in attempts.gang) == [False, True]


def test_ranks_wait_for_one_that_stands_still(tmp_path, data):
    params = {"train": data["dev"], "dev": data["train"], "model": {"layers": LSTM}}
    params |= {"batch": {"max_sequences": 2}, "num_epochs": 3}
    expected = Attempts(tmp_path / "unbroken", params, ranks=2).run()
    attempts = Attempts(tmp_path, params, ranks=2)
    wait_until_training(attempts.start())  # Nearly all of what follows is evaluation.
    attempts.gang[1].process.send_signal(signal.SIGSTOP)
    time.sleep(1)
    assert attempts.gang[0].process.poll() is None
    attempts.gang[1].process.send_signal(signal.SIGCONT)
    assert attempts.collect() == [0, 0] and outputs(attempts.gang[0]) == outputs(expected)
