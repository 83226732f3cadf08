"""What the first release stored goes on training, and recognises and exports as it did."""

import json
import shutil

import pytest
from by_hand import ROOT, Job, read_lines, read_scores
from toy_models import LAYERS, MODELS, toy_data

RELEASED = ROOT / "tests/data/released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


@pytest.mark.parametrize("name", MODELS)
def test_a_training_resumes(tmp_path, name):
    folder = shutil.copytree(RELEASED / name, tmp_path / "job")
    model = {"layers": LAYERS[name]} if name in LAYERS else {"captured": RELEASED / "capture"}
    params = toy_data(tmp_path) | {"model": model, "num_epochs": 13}
    job = Job(folder, "train", supervised=False, **params).ok()
    assert "resuming after 12 epochs" in job.log
    scores = read_scores(job / "learning_rates")[13]
    assert (scores.pop("train_left_out"), scores.pop("dev_left_out")) == (0, 0)
    assert scores == pytest.approx(EXPECTED[name]["epoch_13"], rel=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint_and_its_export_recognise(tmp_path, name):
    checkpoint, features = RELEASED / name / "models/epoch.012.pt", toy_data(tmp_path)["dev"]
    export = Job(tmp_path / "export", "onnx_export", checkpoint=checkpoint).ok()
    for source, file in {"checkpoint": checkpoint, "model": export / "model.onnx"}.items():
        job = Job(tmp_path / source, "recognize", features=features, **{source: file}).ok()
        found = [line["text"] for line in read_lines(job / "hypotheses.jsonl")]
        assert found == EXPECTED[name]["hypotheses"]
