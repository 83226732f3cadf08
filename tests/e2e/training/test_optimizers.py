"""Optimisers and their groups against torch.optim, the moving average, and early stopping."""

import json

import plain_loop
import pytest
import torch
from by_hand import Attempts, Job, read_scores, toy_speech, write_features
from torch import nn, optim

TRAIN = toy_speech(8, seed=1)
LAYERS = [{"type": "linear", "units": 7, "activation": "tanh"}, {"type": "layer_norm"}]
GROUPS = [
    {"match": "bias$", "weight_decay": 0},
    {"match": r"^layers\.0\.", "learning_rate_factor": 0.3, "weight_decay": 0.2, "frozen_until": 4},
    {"match": r"^layers\.1\.weight", "frozen": True},
]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.output = (
            nn.ModuleList([nn.Linear(6, 7), nn.LayerNorm(7)]),
            nn.Linear(7, 5),
        )

    def forward(self, x, lengths):
        return self.output(self.layers[1](self.layers[0](x).tanh())), lengths


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    """The parameters, and a function that makes the model with its first weights."""
    folder = tmp_path_factory.mktemp("setting")
    params = {
        "train": write_features(folder / "train", TRAIN),
        "labels": {"type": "words"},
        "model": {"layers": LAYERS},
    }
    first = Job(folder / "first", "train", **params, learning_rate=0).ok() / "checkpoint.pt"

    def fresh():
        (model := Net()).load_state_dict(torch.load(first)["model"])
        return model

    return params | {"learning_rate": 0.02}, fresh


@pytest.mark.parametrize(
    ("options", "namesake", "arguments", "ranks"),
    [
        ({"type": "sgd"}, optim.SGD, {}, 1),
        ({"type": "sgd"}, optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}, 2),
        ({"type": "sgd"}, optim.SGD, {"momentum": 0.5, "dampening": 0.3}, 1),
        ({"type": "adamw"}, optim.AdamW, {}, 1),
        ({"type": "radam"}, optim.RAdam, {"weight_decay": 0.1}, 1),
        ({"type": "radam"}, optim.RAdam, {"weight_decay": 0.1, "decoupled_weight_decay": True}, 1),
        (
            {"type": "python", "factory": "torch.optim:Adamax"},
            optim.Adamax,
            {"weight_decay": 0.1},
            2,
        ),
    ],
)
def test_groups_equal_those_of_torch(setting, tmp_path, options, namesake, arguments, ranks):
    params, fresh = setting
    texts = {"args": {key: json.dumps(it) for key, it in arguments.items()}}
    options = options | {"groups": GROUPS} | (texts if "factory" in options else arguments)
    attempts = Attempts(tmp_path, params | {"optimizer": options, "max_gradient_norm": 1}, ranks)
    attempts.run(num_epochs=6)
    job = attempts.run(num_epochs=14)

    model = fresh()
    first, norm = model.layers
    norm.weight.requires_grad = False
    groups = [
        {"params": [first.weight], "lr": 0.006, "weight_decay": 0.2},
        {"params": [first.bias], "lr": 0.006, "weight_decay": 0},
        {"params": [norm.weight, model.output.weight]},
        {"params": [norm.bias, model.output.bias], "weight_decay": 0},
    ]
    optimizer = namesake(groups, lr=0.02, **arguments)
    updates = [[plain_loop.batch_of(TRAIN, TRAIN)]] * 14
    plain_loop.train(
        model, plain_loop.ctc_step, optimizer, updates, 1, lambda it: first.requires_grad_(it > 4)
    )
    plain_loop.assert_has_weights(job, model)
    if "factory" not in options:
        optimizer.load_state_dict(torch.load(job / "models/epoch.014.opt.pt")["optimizer"])
        assert [it["lr"] for it in optimizer.param_groups] == [0.006, 0.006, 0.02, 0.02]


COUNTING = """
import torch
class Slowing(torch.optim.SGD):
    calls = 0
    def step(self):
        self.calls += 1
        self.param_groups[0]["lr"] /= self.calls
        super().step()
"""


def test_an_optimiser_resumes_with_its_attributes(setting, tmp_path):
    (tmp_path / "own.py").write_text(COUNTING)
    params = setting[0] | {"optimizer": {"type": "python", "factory": f"{tmp_path}/own.py:Slowing"}}
    attempts = Attempts(tmp_path, params)
    attempts.run(num_epochs=2)
    model = setting[1]()
    optimizer = optim.SGD(model.parameters())

    def slow_down(step):
        optimizer.param_groups[0]["lr"] = 0.02 / step

    updates = [[plain_loop.batch_of(TRAIN, TRAIN)]] * 4
    plain_loop.train(model, plain_loop.ctc_step, optimizer, updates, before=slow_down)
    plain_loop.assert_has_weights(attempts.run(num_epochs=4), model)


def test_the_moving_average_is_what_is_saved_and_evaluated(setting, tmp_path):
    params = setting[0] | {"dev": setting[0]["train"]}
    plain = Job(tmp_path / "plain", "train", **params, num_epochs=6).ok()
    attempts = Attempts(tmp_path / "averaged", params | {"moving_average": {"decay": 0.8}})
    attempts.run(num_epochs=2)
    job = attempts.run(num_epochs=6)
    shares = {epoch: 0.8 ** (6 - epoch) for epoch in range(1, 7)}
    weights = {it: torch.load(plain / f"models/epoch.00{it}.pt")["model"] for it in shares}
    (model := Net()).load_state_dict(
        {
            name: sum(share * weights[it][name] for it, share in shares.items())
            / sum(shares.values())
            for name in weights[1]
        }
    )
    plain_loop.assert_has_weights(job, model, 1e-6)
    loss = plain_loop.minimised(model, plain_loop.ctc_step, [plain_loop.batch_of(TRAIN, TRAIN)])
    assert read_scores(job / "learning_rates")[6]["dev_loss_ctc"] == pytest.approx(
        loss.item(), 1e-5
    )


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (
            {"optimizer": {"type": "adam", "groups": [{"match": "^layer1"}]}},
            "such as layers.0.weight",
        ),
        ({"optimizer": {"type": "adam", "groups": [{"match": "(", "frozen": True}]}}, "no regular"),
        ({"optimizer": {"type": "adam", "groups": [{"match": ".", "frozen": True}]}}, "nothing to"),
        ({"optimizer": {"type": "sgd", "groups": GROUPS[:1] * 2}}, "narrower group first"),
        ({"optimizer": {"type": "python", "factory": "torch.optim:LBFGS"}}, "no closure"),
        ({"early_stopping": {"patience": 1, "key": "dev_loss_ctc"}}, "no score 'dev_loss_ctc'"),
    ],
)
def test_what_fits_nothing_is_refused(setting, tmp_path, more, message):
    job = Job(tmp_path, "train", **setting[0] | more)
    assert message in job.error() and "epoch 1" not in job.log


def test_a_training_that_has_stopped_early_serves_every_later_length(cairn):
    write_features(cairn.folder / "features", TRAIN)

    def run(epochs):
        train = {
            "train": "$data",
            "model": {"layers": LAYERS},
            "early_stopping": {"patience": 2, "min_change": 100},
            "save_interval": 2,
            "num_epochs": epochs,
        }
        given = {"checkpoint": f"$train.checkpoints.{epochs - 2}", "features": "$data"}
        jobs = {
            "train": {"kind": "train", "with": train},
            "heard": {"kind": "recognize", "with": given},
        }
        cairn(
            "run", cairn.write("e.yaml", json.dumps({"inputs": {"data": "features"}, "jobs": jobs}))
        )
        assert list(read_scores(cairn.path("train.learning_rates"))) == [1, 2, 3]
        assert torch.load(cairn.path("train.checkpoint"))["epoch"] == 3

    run(10)
    assert "stopped early after epoch 3: train_loss_ctc has not fallen" in cairn.says(
        "logs", "train"
    )
    run(20)
