"""Labels that are given as a list, with the blank anywhere in it."""

import json

import pytest
import torch
from by_hand import STAND_IN, Job, read_lines, read_scores
from hdf_files import read_dataset
from toy_models import toy_data

from .test_accelerator import assert_same_training

# The labels `characters` of the toy speech, as wav2vec 2.0 would list them.
LISTED = ["<pad>", "<s>", "</s>", "<unk>", "|", "c", "a", "b"]
MODEL = {"layers": [{"type": "lstm", "units": 8}]}


@pytest.fixture(scope="module")
def params(tmp_path_factory):
    return toy_data(tmp_path_factory.mktemp("data")) | {"model": MODEL}


def train(folder, params, **labels):
    return Job(folder, "train", **params | {"labels": {"type": "list"} | labels})


@pytest.mark.parametrize("blank", [0, 2])
def test_moving_the_blank_only_reorders_the_outputs(tmp_path, params, blank):
    usual = params | {"labels": {"type": "characters"}}
    first = Job(tmp_path / "first", "train", **usual, num_epochs=10).ok() / "checkpoint.pt"
    order = [3, 0, 2, 1]
    order.insert(blank, 4)
    weights = torch.load(first)["model"]
    moved = {name: it[order] if name.startswith("output") else it for name, it in weights.items()}
    torch.save({"model": moved}, tmp_path / "moved.pt")
    labels = ["|abc_"[i] for i in order]
    listed = params | {"start_from": {"checkpoint": tmp_path / "moved.pt"}}
    expected = Job(tmp_path / "usual", "train", **usual, start_from={"checkpoint": first})
    job = train(tmp_path / "listed", listed, labels=labels, blank="_")
    variables = STAND_IN | {"XDG_CACHE_HOME": tmp_path, "CAIRN_STAND_IN_SLOW": "ctc"}
    on_gpu = train(
        tmp_path / "gpu", listed | {"gpu": 1, "env": variables}, labels=labels, blank="_"
    )
    scores = read_scores(job.ok() / "learning_rates")[1]
    assert scores == pytest.approx(read_scores(expected.ok() / "learning_rates")[1], rel=1e-3)
    assert_same_training(on_gpu.ok(), job)
    assert "using PyTorch's" in on_gpu.log

    onnx = Job(tmp_path / "export", "onnx_export", checkpoint=job / "checkpoint.pt").ok()
    models = [
        {"checkpoint": expected / "checkpoint.pt"},
        {"checkpoint": job / "checkpoint.pt"},
        {"model": onnx / "model.onnx"},
    ]
    found = []
    for i, model in enumerate(models):
        given = model | {"features": params["dev"]}
        aligned = Job(tmp_path / f"align{i}", "align", **given)
        searches = [
            Job(tmp_path / f"{search}{i}", "recognize", **given, search={"type": search})
            for search in ("greedy", "beam")
        ]
        file = aligned.ok() / "alignments.hdf"
        names = [{" ": "|", "<blank>": "_"}.get(it, it) for it in read_dataset(file, "labels")]
        path = [names[it] for it in read_dataset(file, "inputs")]
        found.append((path, [read_lines(it.ok() / "hypotheses.jsonl") for it in searches]))
    assert found[0] == found[1] == found[2]
    assert any(" " in line["text"] for line in found[0][1][0])


STEP = """
import cairn, torch

def step(model, batch):
    logits, lengths = model(batch.inputs, batch.input_lengths)
    given = (logits.log_softmax(2).transpose(0, 1), batch.labels, lengths, batch.label_lengths)
    total = torch.nn.functional.ctc_loss(*given, blank=batch.blank, reduction="sum")
    return {"ctc": cairn.Loss(total, batch.label_lengths.sum())}
"""


def test_a_step_is_told_where_the_blank_is(tmp_path, params):
    (tmp_path / "own.py").write_text(STEP)
    params = params | {"labels": {"type": "list", "labels": list("c_|ab"), "blank": "_"}}
    built_in = Job(tmp_path / "built-in", "train", **params)
    params["loss"] = {"type": "python", "step": f"{tmp_path}/own.py:step"}
    given = {name: params[name] for name in ("train", "dev", "labels", "loss")}
    code = Job(tmp_path / "code", "capture", **given).ok() / "model"
    params["model"] = MODEL | {"captured": code}
    own, expected = (
        read_scores(job.ok() / "learning_rates")[1]["dev_loss_ctc"]
        for job in (Job(tmp_path / "own", "train", **params), built_in)
    )
    assert own == pytest.approx(expected, rel=1e-3)


def test_every_form_of_the_file_gives_the_same_training(tmp_path, params):
    numbered = list(enumerate(LISTED))[::-1]
    files = {
        "vocab.json": json.dumps({label: i for i, label in numbered}, indent=1),
        "id2label.json": json.dumps(dict(numbered)),
        "list": json.dumps(LISTED),
        "lines.txt": "\ufeff" + "".join(f"{label} \r\n" for label in LISTED) + " \t\r\n\r\n",
        "tokens.txt": "".join(f"{label}\t{i}\n" for i, label in numbered) + "#0 8\n#1 9",
    }
    jobs = [train(tmp_path / "inline", params, labels=LISTED)]
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        jobs.append(train(tmp_path / f"{name}-job", params, file=tmp_path / name))
    assert len({(job.ok() / "checkpoint.pt").read_bytes() for job in jobs}) == 1
    assert len(torch.load(jobs[0] / "checkpoint.pt")["model"]["output.bias"]) == len(LISTED)


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("a 1\nb 2\n", {}, "'a' has the number 1 where 0 is due"),
        ("a\n\nb\n", {}, "line 2 is empty"),
        ("a 0\nb\n", {}, "line 1 is 'a 0'"),
        ('{"eng": {"a": 0}}', {}, "the entry 'eng' is not a label"),
        ("a\nb\na\n", {}, "'a' is listed twice"),
        ("", {}, "there is no label"),
        ("a\nb\nc\n|\n", {"blank": "<blk>"}, "the blank '<blk>' is not among them"),
        ("a\nb\nc\n|\n", {"word_boundary": "_"}, "the word_boundary '_' must be one of them"),
        (
            "A\nB\nC\n|\n",
            {},
            "for 'a', 'b', 'c' would be unknown; see that the list has their case",
        ),
        ("a\nb\nc\n", {}, "for ' ' would be unknown"),
    ],
)
def test_a_list_that_cannot_serve_is_refused(tmp_path, params, text, more, message):
    (tmp_path / "labels").write_text(text)
    assert message in train(tmp_path, params, file=tmp_path / "labels", **more).error()
