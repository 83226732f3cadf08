"""The trainer's path for GPUs: on the stand-in of tests/stand_in, and on a card if there is one."""

import json
import re
import signal
import subprocess

import numpy as np
import pytest
import torch
from by_hand import (
    PROGRAMS,
    Attempts,
    Job,
    read_lines,
    read_scores,
    toy_speech,
    write_features,
)
from gpu_driver import Card
from harness import eventually
from toy_models import CONFORMER, LAYERS, MODELS, MODULE, toy_data


@pytest.fixture(scope="module")
def setting(tmp_path_factory):
    """The parameters of a training, by model."""
    folder = tmp_path_factory.mktemp("setting")
    data = toy_data(folder)
    (folder / "net.py").write_text(MODULE)
    given = {name: data[name] for name in ("train", "dev", "labels")}
    capture = Job(folder / "capture", "capture", model={"python": f"{folder}/net.py:Net"}, **given)
    models = {name: {"layers": layers} for name, layers in LAYERS.items()}
    models["captured"] = {"captured": capture.ok() / "model"}
    return {name: data | {"model": model} for name, model in models.items()}


def on_gpus(folder, params, variables, ranks=1):
    variables = variables | {"CAIRN_STAND_IN_TRACE": "trace"}
    return Attempts(folder, params | {"gpu": ranks}, ranks, variables=variables)


def steps_of(job):
    return [line for line in read_lines(job / "trace") if "calls" in line]


def outputs(job):
    return [(job / name).read_bytes() for name in ("checkpoint.pt", "learning_rates")]


def assert_same_training(job, expected, tolerance=2e-4):
    weights = [torch.load(it / "checkpoint.pt")["model"] for it in (job, expected)]
    torch.testing.assert_close(*weights, atol=tolerance, rtol=tolerance)
    scores = [read_scores(it / "learning_rates") for it in (job, expected)]
    assert scores[0] == {epoch: pytest.approx(it, rel=tolerance) for epoch, it in scores[1].items()}


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("model", MODELS)
def test_training_and_resuming_give_the_cpus_results(tmp_path, setting, card, model, ranks):
    if not card and torch.cuda.device_count() < ranks:
        pytest.skip("needs two GPUs")
    expected = Attempts(tmp_path / "cpu", setting[model], ranks).run(num_epochs=3)
    attempts = on_gpus(tmp_path / "gpu", setting[model], card, ranks)
    attempts.run(num_epochs=1)
    job = attempts.run(num_epochs=3)
    assert "resuming after 1 epochs" in job.log
    assert_same_training(job, expected)


@pytest.mark.parametrize("model", MODELS)
def test_recognition_and_alignment_give_the_cpus_results(tmp_path, setting, card, model):
    trained = Job(tmp_path / "train", "train", **setting[model], num_epochs=15).ok()
    given = {"checkpoint": trained / "checkpoint.pt", "features": setting[model]["dev"]}
    for kind, file in (("recognize", "hypotheses.jsonl"), ("align", "alignments.hdf")):
        cpu = Job(tmp_path / f"{kind}-cpu", kind, **given)
        gpu = Job(tmp_path / f"{kind}-gpu", kind, **given, gpu=1, env=card)
        if kind == "recognize":
            assert any(line["text"] for line in read_lines(cpu.ok() / file))
        assert (gpu.ok() / file).read_bytes() == (cpu.ok() / file).read_bytes()


@pytest.mark.parametrize(
    ("model", "more"),
    [
        *((model, {}) for model in MODELS),
        ("conformer", {"precision": "bfloat16", "non_finite": "skip", "accumulate_batches": 2}),
        ("blstm", {"loss": {"type": "full_sum"}}),
        ("conformer", {"average_every": 3}),
    ],
)
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_step_within_an_epoch_neither_waits_nor_copies_pageable_memory(
    tmp_path, setting, stand_in, model, more, ranks
):
    # All batches of this size are of one class, so its races are over in the first epoch.
    params = setting[model] | more | {"batch": {"max_sequences": 2 * ranks}}
    four = list(toy_speech(4, seed=1).values())
    sequences = {str(i): four[i % 4] for i in range(16 * ranks)}
    params["train"] = write_features(tmp_path / "data", sequences)
    job = on_gpus(tmp_path, params, stand_in, ranks).run(num_epochs=2)
    steps = steps_of(job)
    for step in steps[len(steps) // 2 + 1 :]:
        assert (step["waits"], step["pageable_copies"]) == (0, 0)
        assert step["uploads_beside"] == 3 * more.get("accumulate_batches", 1)
    is_replayed = model != "captured" and "loss" not in more
    assert any(step["replays"] for step in steps) == is_replayed
    assert ("steps are replayed as graphs" in job.log) == is_replayed
    assert ("TF32 for float32 products" in job.log) == ("precision" in more)


@pytest.mark.parametrize("model", ["blstm", "conformer"])
@pytest.mark.parametrize("loss", ["full_sum", "cross_entropy"])
def test_the_other_losses_give_the_cpus_results(tmp_path, setting, card, model, loss):
    params = setting[model] | {"loss": {"type": loss}, "num_epochs": 2}
    if loss == "cross_entropy":
        first = Job(tmp_path / "first", "train", **setting[model]).ok() / "checkpoint.pt"
        params["labels"] = {"type": "alignments"}
        for name in ("train", "dev"):
            job = Job(tmp_path / name, "align", checkpoint=first, features=params[name])
            params["labels"][name] = job.ok() / "alignments.hdf"
    expected = Job(tmp_path / "cpu", "train", **params).ok()
    assert_same_training(on_gpus(tmp_path / "gpu", params, card).run(), expected)


def test_rows_that_pad_a_batch_change_nothing(tmp_path, setting, card):
    # 17 sequences become 18 rows, and the third batch of that shape is a replay.
    sequences = toy_speech(17, seed=5)
    sequences["toy-5-0"] = (sequences["toy-5-0"][0][:2], "cab cab")
    params = setting["conformer"] | {"batch": {"max_sequences": 32}, "num_epochs": 4, "dev": None}
    params["train"] = write_features(tmp_path / "data", sequences)
    job = on_gpus(tmp_path / "gpu", params, card).run()
    assert_same_training(job, Job(tmp_path / "cpu", "train", **params).ok())
    assert read_scores(job / "learning_rates")[4][":meta:sequences_too_short"] == 1


def test_the_gradient_with_dropout_is_that_of_the_loss(tmp_path, setting, card):
    """The masks follow from the step, so a step from shifted weights shows the loss's slope."""
    dropping = CONFORMER | {"dropout": 0.3, "attention_dropout": 0.3}
    # Only one head is wide enough for cairn's own attention on a GPU.
    layers = [LAYERS["conformer"][0], dropping, dropping | {"heads": 1}]
    params = setting["conformer"] | {"model": {"layers": layers}, "dev": None, "learning_rate": 0}
    params |= {"batch": {"max_sequences": 32}, "max_gradient_norm": None, "env": card}

    def loss_from(name, weights, gpu):
        torch.save({"model": weights}, tmp_path / f"{name}.pt")
        start = {"checkpoint": tmp_path / f"{name}.pt"}
        job = Job(tmp_path / name, "train", **params, start_from=start, gpu=gpu).ok()
        return read_scores(job / "learning_rates")[1]["train_loss_ctc"]

    for gpu in (0, 1):
        job = Job(tmp_path / f"first{gpu}", "train", **params, gpu=gpu).ok()
        weights = torch.load(job / "checkpoint.pt")["model"]
        saved = torch.load(job / "models/epoch.001.opt.pt")
        moments = [it["exp_avg"] / 0.1 for it in saved["optimizer"]["state"].values()]
        gradients = dict(zip(saved["param_names"], moments, strict=True))
        del gradients["output.weight"], gradients["output.bias"]  # They would hide the rest.
        sides = [
            loss_from(
                f"{gpu}{by}", {k: w + by * gradients.get(k, 0) for k, w in weights.items()}, gpu
            )
            for by in (1e-3, -1e-3)
        ]
        slope = sum(it.square().sum().item() for it in gradients.values())
        assert (sides[0] - sides[1]) / 2e-3 == pytest.approx(slope, rel=0.02)


def test_bfloat16_stays_close_to_float32(tmp_path, setting, card):
    losses = [
        read_scores(
            on_gpus(tmp_path / name, setting["conformer"], card).run(precision=name, num_epochs=2)
            / "learning_rates"
        )[2]["train_loss_ctc"]
        for name in ("float32", "bfloat16")
    ]
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.05)


@pytest.mark.parametrize(("ranks", "average_every"), [(1, None), (2, None), (2, 4)])
def test_a_stop_and_replays_change_no_byte(tmp_path, setting, stand_in, ranks, average_every):
    layers = [LAYERS["conformer"][0], CONFORMER | {"dropout": 0.2, "conv_norm": "batch"}]
    params = setting["conformer"] | {"model": {"layers": layers}, "spec_augment": {}}
    params |= {"num_epochs": 6, "average_every": average_every, "batch": {"max_sequences": 2}}
    expected = on_gpus(tmp_path / "unbroken", params, stand_in, ranks).run()
    attempts = on_gpus(tmp_path, params, stand_in, ranks)
    leader = attempts.start()
    eventually(
        lambda: (leader / "trace").exists() and (leader / "trace").read_text().count("\n") > 20,
        "steps",
    )
    attempts.gang[-1].process.terminate()
    assert attempts.collect() == [-signal.SIGTERM] * ranks and "saved epoch" in leader.log
    assert read_lines(leader / "trace")[-1] == {"group": "shut down"}
    # The new attempt runs batches as usual that the unbroken training replayed.
    assert outputs(attempts.run()) == outputs(expected)


def test_a_rank_that_dies_ends_the_others_though_nccl_would_wait(tmp_path, setting, stand_in):
    attempts = on_gpus(tmp_path, setting["conformer"] | {"num_epochs": 1000}, stand_in, ranks=3)
    leader = attempts.start()
    eventually(lambda: "epoch 1/" in leader.log, "an epoch")
    attempts.gang[2].process.kill()
    assert attempts.collect() == [1, 1, -signal.SIGKILL]
    assert "rank 0 lost contact with rank 2" in leader.events("error")[0]["message"]
    assert "rank 1 lost contact with rank 0" in attempts.gang[1].log


def test_a_loss_that_is_not_finite_is_named_though_it_is_read_late(tmp_path, setting, card):
    sequences = toy_speech(29, seed=1)
    sequences["broken"] = (sequences["toy-1-0"][0] * np.nan, "ab")
    params = setting["conformer"] | {"train": write_features(tmp_path / "data", sequences)}
    jobs = [
        Job(tmp_path / str(gpu), "train", **params, gpu=gpu, env=card).error() for gpu in (0, 1)
    ]
    assert jobs[0].splitlines()[-1] == jobs[1].splitlines()[-1] and "'broken'" in jobs[1]
    assert not list((tmp_path / "1/models").iterdir())
    params |= {"non_finite": "skip", "num_epochs": 3}
    expected = Job(tmp_path / "cpu", "train", **params).ok()
    assert_same_training(on_gpus(tmp_path / "gpu", params, card).run(), expected)


@pytest.mark.parametrize(
    ("model", "slow"), [("blstm", "lstm"), ("captured", "lstm"), ("blstm", "ctc")]
)
def test_a_slower_kernel_is_not_used_and_the_choice_is_kept(
    tmp_path, setting, stand_in, model, slow
):
    attempts = on_gpus(tmp_path, setting[model], stand_in | {"CAIRN_STAND_IN_SLOW": slow})
    races = re.findall(r"race: B?(\w+) .* using (.*)", attempts.run().log)
    other = {"lstm": "CTC", "ctc": "LSTM"}[slow]
    assert set(races) == {(slow.upper(), "PyTorch's"), (other, "cairn's")}
    attempts.variables["CAIRN_STAND_IN_SLOW"] = ""
    job = attempts.run(num_epochs=3)
    assert "race:" not in job.log and not any(step["replays"] for step in steps_of(job))
    if slow == "lstm":
        assert sum(step["waits"] for step in steps_of(job)[1:8]) == 0
    assert_same_training(job, Job(tmp_path / "cpu", "train", **setting[model], num_epochs=3).ok())


def test_a_conformer_step_makes_few_operator_calls(tmp_path, setting, stand_in):
    layers = [
        {"type": "conv_subsampling", "units": 8, "channels": 3},
        {"type": "conformer", "blocks": 4, "heads": 2},
    ]
    params = setting["conformer"] | {"model": {"layers": layers}, "dev": None, "num_epochs": 1}
    same = dict.fromkeys(map(str, range(24)), toy_speech(1, seed=1)["toy-1-0"])
    params |= {"train": write_features(tmp_path / "data", same), "max_gradient_norm": None}
    _, ordinary, _, replayed, *_ = steps_of(on_gpus(tmp_path, params, stand_in).run())
    print(ordinary, replayed)
    # Autograd by itself, on the layers' plain operators, makes 1,347.
    assert ordinary["calls"] <= 1347 / 2 and replayed["calls"] <= 60 and replayed["replays"] == 1


def test_a_wrong_kernel_stops_the_job(tmp_path, setting, stand_in):
    variables = stand_in | {"CAIRN_STAND_IN_WRONG": 1}
    job = Job(tmp_path, "train", **setting["blstm"], gpu=1, env=variables)
    assert re.search("kernel for lstm_layer is wrong on .* `cairn doctor --gpu`", job.error())


def test_running_out_of_memory_names_the_batch_and_the_parameter(tmp_path, setting, stand_in):
    def train(name, memory, **batch):
        params = setting["conformer"] | {"batch": batch, "num_epochs": 4, "gpu": 1}
        variables = stand_in | {"CAIRN_STAND_IN_MEMORY": memory}
        return Job(tmp_path / name, "train", **params, env=variables)

    roomy = train("roomy", 1 << 30, max_frames=300).ok()
    memory = roomy.events("progress")[-1]["usage"]["gpu_memory_bytes"] * 5 // 4
    error = train("large", memory).error()
    assert re.search(r"step 1 of 1: .* batch of 29 sequences of up to \d+ frames with 'toy", error)
    assert int(re.search(r"set batch.max_frames below (\d+)", error)[1]) > 300
    tight = train("tight", memory, max_frames=300).ok()
    assert "not replayed as graphs: the GPU may lack the memory" in tight.log
    assert outputs(tight) == outputs(roomy)


def test_usage_is_logged_and_reported(tmp_path, setting, stand_in, driver):
    driver.install(Card(uuid="GPU-stand-in", facts={"busy": 87}))
    job = Job(tmp_path / "a", "train", **setting["blstm"], gpu=1, env=stand_in | driver.env).ok()
    usage = job.events("progress")[-1]["usage"]
    assert usage["gpu_utilization"] == pytest.approx(0.87) and usage["gpu_memory_bytes"] > 0
    assert 0 <= usage["data_wait"] < 1
    rate = job.events("progress")[-1]["rate"]
    assert usage["audio_hours_per_hour"] == pytest.approx(rate * 0.01, rel=0.1)
    assert re.search(r"GPU 87% busy, .* GiB .*% waiting for data, .* hours of audio", job.log)


def test_the_check_of_a_card(stand_in, cairn):
    def check(**more):
        variables = cairn.env | {name: str(value) for name, value in (stand_in | more).items()}
        return subprocess.run(
            ["cairn-torch", "--check-gpus"], env=variables, stdout=subprocess.PIPE, text=True
        )

    done = check()
    assert done.returncode == 0 and "FAILED" not in done.stdout, done.stdout
    assert re.search(r"ok +Conformer in bfloat16", done.stdout) and "race: BLSTM" in done.stdout
    done = check(CAIRN_STAND_IN_WRONG=1)
    assert done.returncode == 1 and re.search(
        r"FAILED +lstm2 .*ok +ctc_loss|ok +ctc_loss .*FAILED +lstm2", done.stdout, re.S
    )


def test_cuda_cudnn_and_nccl_are_really_linked():
    found = json.loads(subprocess.check_output(["cairn-torch", "--describe"]))
    assert found["cuda"] == torch.version.cuda
    assert found["nccl"] == ".".join(map(str, torch.cuda.nccl.version()))
    assert found["cudnn"].startswith("9.")
    assert {75, 80, 90, 100, 120} <= set(found["gpu_architectures"])
    library = PROGRAMS.parent / "lib/cairn/libcairn_trainer_cuda.so"
    assert b"[libnvrtc.so.13]" in subprocess.check_output(["readelf", "--dynamic", library])
    assert bool(found["gpus"]) == torch.cuda.is_available() != bool(found["no_gpu_reason"])


@pytest.mark.parametrize("optimizer", [{"type": "radam"}, {"type": "sgd", "momentum": 0.9}])
def test_weights_thaw_among_replayed_steps(setting, card, tmp_path, optimizer):
    groups = [{"match": "^layers", "frozen_until": 12, "learning_rate_factor": 0.5}]
    more = {"optimizer": optimizer | {"groups": groups}, "moving_average": {"decay": 0.5}}
    params = setting["blstm"] | more | {"num_epochs": 4}
    job = on_gpus(tmp_path / "gpu", params, card).run()
    assert_same_training(job, Job(tmp_path / "cpu", "train", **params).ok())
    assert "steps are replayed" in job.log


LIVE = """
import sys, types
import cairn, torch

# Python's side of PyTorch wants a module for each kind of device, which the stand-in lacks.
name = torch._C._get_privateuse1_backend_name()
vars(torch)[name] = types.SimpleNamespace(_is_in_bad_fork=bool, manual_seed_all=id)
sys.modules[f"torch.{name}"] = vars(torch)[name]

class Net(torch.nn.Module):
    def __init__(self, input_dim, num_outputs):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(input_dim)
        self.out = torch.nn.Linear(input_dim, num_outputs)
        self.register_buffer("gain", torch.ones(()), persistent=False)

    def forward(self, x):
        self.gain = self.gain * 1.01
        return self.out(self.norm(x.mT).mT) * self.gain

def step(model, batch):
    logits = model(batch.inputs)
    first = torch.nn.functional.cross_entropy(logits[:, 0], batch.labels[:, 0], reduction="sum")
    size = cairn.Loss(logits.square().sum(), batch.input_lengths.sum(), 0.1)
    return {"first": cairn.Loss(first, len(logits)), "size": size}
"""


def test_a_live_module_and_its_step_are_trained_and_resumed(setting, card, tmp_path):
    (tmp_path / "net.py").write_text(LIVE)
    given = {name: setting["blstm"][name] for name in ("train", "dev", "labels")}
    given["loss"] = {"type": "python", "step": f"{tmp_path}/net.py:step"}
    capture = Job(tmp_path / "a", "capture", model={"python": f"{tmp_path}/net.py:Net"}, **given)
    params = setting["blstm"] | given | {"model": {"captured": capture.ok() / "model"}}
    params |= {"accumulate_batches": 2}
    attempts = on_gpus(tmp_path / "gpu", params, card)
    attempts.run(num_epochs=1)
    expected = Job(tmp_path / "cpu", "train", **params, num_epochs=2).ok()
    assert_same_training(attempts.run(num_epochs=2), expected)
