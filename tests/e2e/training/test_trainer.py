"""What the trainer computes, beside eager PyTorch."""

import json
import math
import subprocess

import numpy as np
import pytest
import reference_model
import torch
from by_hand import ROOT, Job, read_lines, read_scores, toy_speech, write_features

HDF = ROOT / "tests/data/returnn-files/hdf"
EXPECTED = json.loads((HDF.parent / "expected.json").read_text())
TRAIN, DEV = toy_speech(24, seed=1), toy_speech(7, seed=2)
LSTM = [{"type": "normalize"}, {"type": "stack", "frames": 2}, {"type": "lstm", "units": 16}]
RECURRENT = [
    {"type": "normalize"},
    {"type": "linear", "units": 7, "activation": "tanh"},
    {"type": "stack", "frames": 3},
    {"type": "lstm", "units": 9},
    {"type": "layer_norm"},
    {"type": "lstm", "units": 5, "bidirectional": False},
    {"type": "batch_norm"},
]
CONFORMER = {"type": "conformer", "heads": 2, "kernel_size": 5, "dropout": 0}
ATTENTIVE = [
    {"type": "normalize"},
    {"type": "conv_subsampling", "units": 8, "channels": 3},
    CONFORMER | {"blocks": 2},
    CONFORMER | {"conv_norm": "batch", "expansion": 2},
]
# With slower speech, the CPU's attention takes several bands of queries and vectors of channels.
ODD_SIZES = [{"type": "linear", "units": 38}, CONFORMER | {"kernel_size": 31}]
# And its convolutions take several blocks of points, and pass a gradient to the layer before.
WIDE_IMAGE = [
    {"type": "linear", "units": 21},
    {"type": "conv_subsampling", "units": 8, "channels": 19, "convolutions": 3},
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return {
        "train": write_features(folder / "train", TRAIN, {"hop": 0.01}),
        "dev": write_features(folder / "dev", DEV, {"hop": 0.01}),
    }


@pytest.fixture(scope="module")
def trained(tmp_path_factory, data):
    params = {"learning_rate": 0.03, "num_epochs": 12, "batch": {"max_sequences": 4}}
    return train(tmp_path_factory.mktemp("trained"), data, **params).ok()


def train(folder, data, layers=LSTM, **params):
    return Job(folder, "train", **data | {"model": {"layers": layers}} | params)


def load(checkpoint):
    saved = torch.load(checkpoint)
    description = json.loads(saved["cairn_model"])
    model = reference_model.Model(description, len(saved["model"]["output.bias"]))
    model.load_state_dict(saved["model"])
    return model, description["labels"]["labels"]


def loss_of(model, words, sequences):
    frames = [torch.from_numpy(frames) for frames, _ in sequences.values()]
    targets = [
        torch.tensor([words.index(w) for w in text.split()]) for _, text in sequences.values()
    ]
    return reference_model.ctc_loss(model, frames, targets)


@pytest.mark.parametrize(
    ("layers", "optimizer", "slowness"),
    [
        (RECURRENT, "Adam", 1),
        (ATTENTIVE, "AdamW", 1),
        (ODD_SIZES, "AdamW", 3),
        (WIDE_IMAGE, "Adam", 5),
    ],
)
def test_a_step_equals_pytorch(tmp_path, data, layers, optimizer, slowness):
    sequences = {id: (frames.repeat(slowness, 0), text) for id, (frames, text) in TRAIN.items()}
    data = data | {"train": write_features(tmp_path / "data", sequences, {"hop": 0.01})}
    # Adam would blow up the rounding in gradients that are really zero, were epsilon not large.
    options = {"type": optimizer.lower(), "weight_decay": 0.1, "epsilon": 1e-3, "beta1": 0.8}
    params = {"labels": {"type": "words"}, "optimizer": options, "learning_rate": 0.02}
    params |= {"max_gradient_norm": 0.5, "supervised": False}
    job = train(tmp_path, data, layers, **params, num_epochs=2).ok()
    model, words = load(job / "models/epoch.002.pt")
    saved = torch.load(job / "models/epoch.002.opt.pt")
    parameters = [model.get_parameter(name) for name in saved["param_names"]]
    adam = getattr(torch.optim, saved["optimizer_class_name"])(parameters)
    adam.load_state_dict(saved["optimizer"])
    assert type(adam).__name__ == optimizer and adam.param_groups[0]["betas"] == (0.8, 0.999)
    loss = loss_of(model, words, sequences)
    loss.backward()
    assert torch.nn.utils.clip_grad_norm_(parameters, 0.5) > 0.5
    adam.step()

    job = train(tmp_path, data, layers, **params, num_epochs=3).ok()
    found = torch.load(job / "checkpoint.pt")["model"]
    expected = {name: model.state_dict()[name] for name in found}
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-4)
    scores = read_scores(job / "learning_rates")[3]
    assert scores["train_loss_ctc"] == pytest.approx(loss.item(), rel=1e-4)
    # One by one, where cairn has padded them to a batch.
    model.eval()
    alone = [loss_of(model, words, {id: DEV[id]}).item() for id in DEV]
    counts = [len(text.split()) for _, text in DEV.values()]
    assert scores["dev_loss_ctc"] == pytest.approx(np.average(alone, weights=counts), rel=1e-4)


def test_normalize_measures_the_training_data(trained):
    frames = np.concatenate([frames for frames, _ in TRAIN.values()])
    weights = torch.load(trained / "checkpoint.pt")["model"]
    np.testing.assert_allclose(weights["layers.0.mean"], frames.mean(0), rtol=1e-5)
    np.testing.assert_allclose(weights["layers.0.scale"], 1 / frames.std(0), rtol=1e-5)


def test_training_reports_what_info_and_plot_need(trained):
    scores = read_scores(trained / "learning_rates")
    metrics = {event["step"]: event["values"] for event in trained.events("metric")}
    assert list(metrics) == list(scores) == list(range(1, 13))
    keys = ("train_loss_ctc", "dev_loss_ctc", "dev_error_ctc", "train_left_out", "dev_left_out")
    assert metrics[12] == {"learning_rate": 0.03} | {key: scores[12][key] for key in keys}
    progress = trained.events("progress")[-1]
    assert (progress["done"], progress["total"], progress["unit"]) == (12, 12, "epoch")
    assert progress["rate"] > 0 and progress["rate_unit"] == "frames/s"
    assert [event["output"] for event in trained.events("publish")][-1] == "checkpoints.12"


def test_recognition(tmp_path, data, trained):
    def recognize(name, **params):
        job = Job(
            tmp_path / name,
            "recognize",
            checkpoint=trained / "checkpoint.pt",
            features=data["dev"],
            **params,
        )
        return [(line["id"], line["text"]) for line in read_lines(job.ok() / "hypotheses.jsonl")]

    right = [(id, text) for id, (_, text) in DEV.items()]
    assert recognize("greedy") == recognize("beam", search={"type": "beam"}) == right
    assert recognize("prior", prior_scale=30, prior_features=data["train"]) != right


def write_pieces(path, pieces):
    # A model is a protobuf message: a list of pieces, of which the first has the type "unknown".
    fields = [b"\n%c%s" % (len(piece.encode()), piece.encode()) for piece in pieces]
    fields[0] += b"\x18\x02"
    path.write_bytes(b"".join(b"\n%c%s" % (len(each), each) for each in fields))
    return {"type": "sentencepiece", "model": path}


def test_transcripts_that_the_pieces_cannot_spell_are_refused(tmp_path):
    odd = {"odd": (TRAIN["toy-1-0"][0], "ab Zé")}
    data = {"train": write_features(tmp_path / "data", TRAIN | odd)}
    labels = write_pieces(tmp_path / "model", ["<unk>", "▁", "a", "b", "c"])
    message = "cannot spell 1 of the 25 transcripts, such as that of 'odd', for 'Z', 'é' would"
    assert message in train(tmp_path / "a", data, labels=labels).error()


def test_sentencepiece_labels_travel_in_the_checkpoint(tmp_path, data):
    pieces = ["<unk>", "▁ab", "▁b", "▁c", "a", "b"]
    params = {"labels": write_pieces(tmp_path / "model", pieces), "num_epochs": 25}
    job = train(tmp_path / "a", data, **params, learning_rate=0.03, batch={"max_sequences": 4}).ok()
    (tmp_path / "model").unlink()
    assert load(job / "checkpoint.pt")[1] == pieces
    job = Job(tmp_path / "b", "recognize", checkpoint=job / "checkpoint.pt", features=data["train"])
    found = [line["text"] for line in read_lines(job.ok() / "hypotheses.jsonl")]
    assert found == [text for _, text in TRAIN.values()]
    odd = write_features(tmp_path / "odd", {"odd": (TRAIN["toy-1-0"][0], "abZ")})
    job = Job(tmp_path / "c", "align", checkpoint=tmp_path / "a/checkpoint.pt", features=odd)
    assert "a transcript has 'Z'" in job.error()


def test_full_sum_equals_a_forward_pass_over_the_hmm(tmp_path, data):
    loss = {"type": "full_sum", "states_per_label": 2, "loop_probability": 0.7}
    params = {"labels": {"type": "words"}, "loss": loss, "learning_rate": 0, "dev": None}
    job = train(tmp_path, data, LSTM[:1], **params).ok()
    model, words = load(job / "checkpoint.pt")
    total = 0
    for frames, text in TRAIN.values():
        logits = model(torch.from_numpy(frames)[None], torch.tensor([len(frames)]))[0][0]
        chain = [-1, *(2 * words.index(word) + i for word in text.split() for i in (0, 1)), -1]
        emissions = logits.double().softmax(1)[:, chain]
        paths = emissions[0] * (torch.arange(len(chain)) < 2)
        for emission in emissions[1:]:
            paths = (0.7 * paths + 0.3 * torch.nn.functional.pad(paths, (1, -1))) * emission
        total -= paths[-2:].sum().log()
    mean = total / sum(len(frames) for frames, _ in TRAIN.values())
    mean.backward()
    found = read_scores(job / "learning_rates")[1]["train_loss_full_sum"]
    assert found == pytest.approx(mean.item(), rel=1e-5)
    moment = torch.load(job / "models/epoch.001.opt.pt")["optimizer"]["state"][0]["exp_avg"]
    torch.testing.assert_close(moment / 0.1, model.output.weight.grad)


def test_alignments_train_a_framewise_model(tmp_path, data, trained):
    hurried = {"hurried": (TRAIN["toy-1-0"][0][:4], "cab cab")}
    data = {"train": TRAIN | hurried, "dev": DEV | hurried}
    data = {name: write_features(tmp_path / f"{name}-data", it) for name, it in data.items()}
    labels = {"type": "alignments"}
    for name, features in data.items():
        job = Job(tmp_path / name, "align", checkpoint=trained / "checkpoint.pt", features=features)
        assert job.ok().value("left_out") == 1
        labels[name] = job / "alignments.hdf"
    start = {"checkpoint": trained / "checkpoint.pt"}
    params = {"labels": labels, "loss": {"type": "cross_entropy"}, "learning_rate": 0}
    job = train(tmp_path / "framewise", data, **params, start_from=start).ok()
    assert "1 train sequences have no alignment" in job.log
    # This model's best outputs spell the dev transcripts, so they are the best paths.
    scores = read_scores(job / "learning_rates")[1]
    outputs = sum(math.ceil(len(frames) / 2) for frames, _ in DEV.values())
    assert scores["dev_error_ce"] == pytest.approx(2 / (outputs + 2))
    assert scores["train_left_out"] == scores["dev_left_out"] == 1


def test_other_features_are_refused(tmp_path, data, trained):
    other = write_features(tmp_path / "other", DEV, {"hop": 0.02})
    job = Job(tmp_path / "a", "recognize", checkpoint=trained / "checkpoint.pt", features=other)
    assert "computed with hop 0.02" in job.error()
    assert (
        "dev: it has 5 values"
        in train(tmp_path / "b", data | {"dev": HDF / "simple_writer.hdf"}).error()
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_missing_gpu_is_an_error(tmp_path, data):
    assert "asks for a GPU" in train(tmp_path, data, gpu=1).error()


def test_options_change_the_training_but_not_the_evaluation(tmp_path, data):
    def scores(name, layers=LSTM, **params):
        job = train(tmp_path / name, data, layers, learning_rate=0, **params).ok()
        found = read_scores(job / "learning_rates")[1]
        return np.array([found["train_loss_ctc"], found["dev_loss_ctc"]])

    plain = scores("plain")
    dropout = [*LSTM, {"type": "dropout", "rate": 0.5}]
    assert list(scores("masks", spec_augment={}) == plain) == [False, True]
    assert list(scores("dropout", dropout) == plain) == [False, True]
    assert all(scores("seed", seed=2) != plain)
    attentive = [ATTENTIVE[1], CONFORMER]
    dropping = [ATTENTIVE[1], CONFORMER | {"attention_dropout": 0.5}]
    assert list(scores("attentive", attentive) == scores("dropping", dropping)) == [False, True]
    rounded = scores("bfloat16", precision="bfloat16")
    assert all(rounded != plain) and rounded == pytest.approx(plain, rel=0.02)


def test_conformer_learns_in_bfloat16(tmp_path, data):
    params = {"labels": {"type": "words"}, "precision": "bfloat16", "learning_rate": 0.01}
    layers = [*ATTENTIVE[:2], {"type": "batch_norm"}, ATTENTIVE[3] | {"dropout": 0.1}]
    scores = read_scores(
        train(tmp_path, data, layers, **params, num_epochs=8).ok() / "learning_rates"
    )
    assert scores[8]["train_loss_ctc"] < 0.7 * scores[1]["train_loss_ctc"]


def test_accumulated_batches_equal_one_large_batch(tmp_path, data):
    params = {
        "num_epochs": 2,
        "optimizer": {"type": "adam", "epsilon": 1e-3},
        "learning_rate": 0.02,
    }
    large = train(tmp_path / "a", data, **params).ok()
    small = train(
        tmp_path / "b", data, **params, batch={"max_sequences": 5}, accumulate_batches=5
    ).ok()
    torch.testing.assert_close(
        *(torch.load(job / "checkpoint.pt")["model"] for job in (large, small))
    )


def test_start_from(tmp_path, data, trained):
    start = {"checkpoint": trained / "checkpoint.pt"}
    params = {"learning_rate": 0, "labels": {"type": "words"}}
    assert "other labels" in train(tmp_path / "a", data, **params, start_from=start).error()
    job = train(tmp_path / "b", data, **params, start_from=start | {"except": ["output"]}).ok()
    old, new = (torch.load(each / "checkpoint.pt")["model"] for each in (trained, job))
    assert [name for name in old if not torch.equal(old[name], new[name])] == [
        "output.weight",
        "output.bias",
    ]
    assert (
        "'layers.9'"
        in train(tmp_path / "c", data, start_from=start | {"except": ["layers.9"]}).error()
    )


def test_start_from_refuses_other_features_unless_their_layers_start_afresh(tmp_path, trained):
    data = {"train": write_features(tmp_path / "data", TRAIN, {"hop": 0.02})}
    start = {"checkpoint": trained / "checkpoint.pt", "except": ["output"]}
    log = train(tmp_path / "a", data, start_from=start).error()
    assert "computed with hop 0.02" in log and "`except: [layers.0, layers.2]`" in log
    train(tmp_path / "b", data, start_from=start | {"except": ["layers.0", "layers.2"]}).ok()


def test_start_from_finds_the_first_and_the_last_layer_of_a_module(tmp_path):
    released = ROOT / "tests/data/released"
    capitals = {id: (frames, text.upper()) for id, (frames, text) in TRAIN.items()}
    data = {"train": write_features(tmp_path / "data", capitals, {"hop": 0.02})}

    def start(*afresh):
        given = {"checkpoint": released / "captured/models/epoch.012.pt", "except": afresh}
        params = {"model": {"captured": released / "capture"}, "labels": {"type": "words"}}
        return train(tmp_path / str(len(afresh)), data, **params, start_from=given)

    assert "`except: [norm]`" in start("conv").error()  # It is declared second, and runs first.
    assert "other labels" in start("norm", "gru").error()
    start("norm", "conv", "out").ok()


def test_what_the_dev_loss_leaves_out_counts_as_errors(tmp_path, data, trained):
    frames, text = DEV["toy-2-0"]
    odd = {"hurried": (frames[:4], "cab cab"), "foreign": (frames, text + "xy")}
    dev = write_features(tmp_path / "dev", DEV | odd)
    start = {"checkpoint": trained / "checkpoint.pt"}
    job = train(tmp_path / "a", data | {"dev": dev}, learning_rate=0, start_from=start).ok()
    scores = job.events("metric")[0]["values"]
    letters = sum(len(text) for _, text in (DEV | odd).values())
    assert scores["dev_error_ctc"] == pytest.approx((7 + 2) / letters)
    assert (scores["train_left_out"], scores["dev_left_out"]) == (0, 1)


def test_unusable_sequences_are_named(tmp_path):
    frames = TRAIN["toy-1-0"][0]
    bad = {"broken": (frames * np.nan, "ab"), "hurried": (frames[:4], "cab cab")}
    data = {"train": write_features(tmp_path / "data", TRAIN | bad)}
    params = {"batch": {"max_sequences": 4}}
    assert (
        "of 7: the loss is not finite for 'broken'" in train(tmp_path / "a", data, **params).error()
    )
    job = train(
        tmp_path / "b", data, [*LSTM, {"type": "batch_norm"}], **params, non_finite="skip"
    ).ok()
    assert "is skipped" in job.log and "'hurried' is left out" in job.log
    scores = read_scores(job / "learning_rates")[1]
    assert (scores[":meta:steps_skipped"], scores[":meta:sequences_too_short"]) == (1, 1)
    assert scores["train_left_out"] == 4 + 1
    assert all(
        weight.isfinite().all() for weight in torch.load(job / "checkpoint.pt")["model"].values()
    )


def test_framewise_training_on_hdf_in_chunks(tmp_path):
    data = {"train": HDF / "dataset_writer.hdf", "dev": HDF / "dataset_writer.hdf"}
    params = {"labels": {"type": "classes"}, "learning_rate": 0, "batch": {"max_sequences": 4}}
    loss = {"type": "cross_entropy", "chunk_size": 4}
    job = train(tmp_path, data, [{"type": "stack", "frames": 2}], **params, loss=loss).ok()
    scores = read_scores(job / "learning_rates")[1]
    # This model sees no context, so its chunks add up to the whole sequences.
    assert scores["train_loss_ce"] == pytest.approx(scores["dev_loss_ce"], rel=1e-6)
    assert scores[":meta:epoch_num_train_steps"] == 9  # 35 chunks
    loss["chunk_step"] = 2
    job = train(tmp_path / "overlap", data, [{"type": "stack", "frames": 2}], **params, loss=loss)
    lengths = EXPECTED["hdf"]["dataset_writer.hdf"]["streams"]["data"]["lengths"]
    chunks = sum(1 + max(math.ceil((length - 4) / 2), 0) for length in lengths)
    steps = read_scores(job.ok() / "learning_rates")[1][":meta:epoch_num_train_steps"]
    assert steps == math.ceil(chunks / 4) > 9


def test_embedding_learns_to_copy_classes(tmp_path):
    data = dict.fromkeys(("train", "dev"), HDF / "simple_writer_sparse.hdf")
    params = {"labels": {"type": "classes", "stream": "data"}, "loss": {"type": "cross_entropy"}}
    layers = [{"type": "embedding", "units": 8}]
    job = train(tmp_path, data, layers, **params, learning_rate=0.1, num_epochs=10).ok()
    model, labels = load(job / "checkpoint.pt")
    assert labels == list("abcd")
    assert read_scores(job / "learning_rates")[10]["dev_error_ce"] == 0
    assert model(torch.tensor([[[1.0], [2.0]]]), torch.tensor([2]))[0].argmax(2).tolist() == [
        [1, 2]
    ]


def test_a_dev_loss_that_is_not_finite_stops_or_is_left_out(tmp_path, data):
    broken = {"broken": (TRAIN["toy-1-0"][0] * np.nan, "ab")}
    bad = data | {"dev": write_features(tmp_path / "dev", DEV | broken)}
    assert "epoch 1, dev: the loss is not finite for 'broken'" in train(tmp_path / "a", bad).error()
    job = train(tmp_path / "b", bad, non_finite="skip").ok()
    assert "'broken' is left out of the dev loss" in job.log
    clean = train(tmp_path / "c", data).ok()
    expected = read_scores(clean / "learning_rates")[1]
    letters = sum(len(text) for _, text in DEV.values())
    error = (expected["dev_error_ctc"] * letters + 2) / (letters + 2)
    assert read_scores(job / "learning_rates")[1] == pytest.approx(
        expected | {"dev_error_ctc": error, "dev_left_out": 1}
    )


def test_dev_data_that_is_all_too_short_is_an_error(tmp_path, data):
    dev = write_features(tmp_path / "dev", {"hurried": (TRAIN["toy-1-0"][0][:4], "cab cab")})
    assert "dev: every sequence is too short" in train(tmp_path / "a", data | {"dev": dev}).error()


def test_each_gpu_needs_a_rank(tmp_path, data):
    assert "1 rank(s) and needs.gpu is 4" in train(tmp_path, data, gpu=4).error()


def test_an_epoch_to_keep_beyond_the_last_is_warned_of(tmp_path, data):
    job = train(tmp_path, data, keep_epochs=[1, 12]).ok()
    assert job.log.count("keep_epochs has") == job.log.count("has 12, but num_epochs is 1") == 1


def test_a_tensorflow_checkpoint_is_named_as_such(tmp_path, data):
    start = {"checkpoint": HDF.parent / "tf/models/epoch.001"}
    assert "it is TensorFlow's" in train(tmp_path, data, start_from=start).error()


def test_a_model_of_any_stream_can_be_aligned(tmp_path):
    features = HDF / "simple_writer_sparse.hdf"
    params = {"labels": {"type": "classes", "stream": "data"}, "loss": {"type": "full_sum"}}
    layers = [{"type": "embedding", "units": 8}]
    job = train(tmp_path / "train", {"train": features}, layers, **params).ok()
    given = {"checkpoint": job / "checkpoint.pt", "features": features}
    assert "no stream of classes named 'classes'" in Job(tmp_path / "a", "align", **given).error()
    assert Job(tmp_path / "b", "align", **given, stream="data").ok().value("left_out") == 0


def test_a_job_file_of_another_version(tmp_path, data):
    def run(**more):
        params = {"train": str(data["train"]), "model": {"layers": LSTM}} | more
        (tmp_path / "job.json").write_text(
            json.dumps({"format": 1, "kind": "train", "params": params})
        )
        return subprocess.run(
            ["cairn-torch", "job.json"], cwd=tmp_path, capture_output=True, text=True
        )

    assert "knows no parameter 'novelty'" in run(novelty=1).stderr
    assert "epoch 1/1" in run().stdout
