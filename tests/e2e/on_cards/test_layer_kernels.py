"""The GPU kernels of the Conformer's parts, at sizes that cross their tiles and vectors."""

import numpy as np
import pytest
import torch
from by_hand import Attempts, Job, read_scores, write_features

CONFORMER = {"type": "conformer", "expansion": 1, "dropout": 0}
ONE_STEP = {"labels": {"type": "words"}, "batch": {"max_sequences": 8}, "learning_rate": 0}


def training(folder, lengths, units, **conformer):
    random = np.random.default_rng(0)
    sequences = {str(n): (random.standard_normal((n, 6)), "a b"[:n]) for n in lengths}
    layers = [{"type": "linear", "units": units}, CONFORMER | conformer]
    data = write_features(folder / "data", sequences)
    return ONE_STEP | {"train": data, "model": {"layers": layers}}


def gradients_of(job):
    saved = torch.load(job.ok() / "models/epoch.001.opt.pt")
    moments = [it["exp_avg"] / 0.1 for it in saved["optimizer"]["state"].values()]
    return dict(zip(saved["param_names"], moments, strict=True))


@pytest.mark.parametrize(
    ("lengths", "units", "conformer"),
    [
        ([70, 65, 1], 40, {"heads": 5, "kernel_size": 41}),
        ([21, 9], 264, {"heads": 3, "kernel_size": 1}),
        ([67, 30], 16, {"heads": 1, "kernel_size": 9, "chunk_size": 5, "left_context": 7}),
    ],
)
def test_gradients_equal_the_cpus(tmp_path, card, lengths, units, conformer):
    params = training(tmp_path, lengths, units, **conformer)
    tolerances = {"float32": 1e-4, "bfloat16": 4e-2}
    jobs = {
        it: Job(tmp_path / it, "train", **params, precision=it, gpu=1, env=card)
        for it in tolerances
    }
    expected = gradients_of(Job(tmp_path / "cpu", "train", **params))
    # The keys' bias has no effect, so its gradient is rounding alone.
    expected = {name: it for name, it in expected.items() if not name.endswith("key.bias")}
    for precision, job in jobs.items():
        found = gradients_of(job)
        errors = {name: (found[name] - it).norm() / it.norm() for name, it in expected.items()}
        assert {name: it for name, it in errors.items() if not it < tolerances[precision]} == {}


@pytest.mark.parametrize("card", ["stand-in"], indirect=True)
def test_the_order_of_threads_changes_no_bit(tmp_path, card):
    params = training(tmp_path, [70, 33], 40, heads=5, kernel_size=11, dropout=0.2) | {"gpu": 1}
    rising, *others = (
        gradients_of(Job(tmp_path / it, "train", **params, env=card | {"CAIRN_STAND_IN_ORDER": it}))
        for it in "017"
    )
    torch.testing.assert_close(others, [rising, rising], rtol=0, atol=0)


def test_each_replay_has_new_masks_and_a_resumed_training_the_same(tmp_path, card):
    params = training(tmp_path, [9, 7], 8, heads=1, dropout=0.3, attention_dropout=0.3)
    params |= {"gpu": 1, "num_epochs": 5}
    unbroken = Job(tmp_path / "unbroken", "train", **params, env=card)
    attempts = Attempts(tmp_path / "resumed", params, variables=card)
    attempts.run(num_epochs=3)
    losses = [
        [epoch["train_loss_ctc"] for epoch in read_scores(job.ok() / "learning_rates").values()]
        for job in (unbroken, attempts.run())
    ]
    assert "steps are replayed as graphs" in unbroken.log
    assert len(set(losses[0])) == 5 and losses[1] == pytest.approx(losses[0], rel=1e-6)
