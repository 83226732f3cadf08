"""The job returnn_forward, with RETURNN's torch backend."""

import json
import subprocess
import sys

import cairn as client
import pytest
import torch
from by_hand import Job
from test_returnn_jobs import CONFIG, submit, training

EPILOG = """
import json
from returnn.forward_iface import ForwardCallbackIface

forward_data = dev

def forward_step(*, model, extern_data, **_):
    frames = extern_data["data"]
    dims = [*frames.dims[:2], rf.Dim(4)]
    rf.get_run_ctx().mark_as_output(model.output(frames.raw_tensor), "logits", dims=dims)
    rf.get_run_ctx().mark_as_output(frames, "frames")

class forward_callback(ForwardCallbackIface):
    def init(self, *, model):
        self.found = {}

    def process_seq(self, *, seq_tag, outputs):
        self.found[seq_tag] = {name: x.raw_tensor.tolist() for name, x in outputs.data.items()}

    def finish(self):
        with open("scores.v1.json", "w") as file:
            json.dump(self.found, file)
"""
GIVEN = {
    "returnn_python_exe": sys.executable,
    "python_epilog": EPILOG,
    "output_files": ["scores.v1.json"],
}


def forward(tmp_path, more="", **params):
    (tmp_path / "given.config").write_text(CONFIG + more)
    config = tmp_path / "given.config"
    return Job(tmp_path / "job", "returnn_forward", returnn_config=config, **GIVEN | params)


def check_scores(file, weights):
    found = json.loads(file.read_text())
    assert len(found) > 1
    for one in found.values():
        expected = torch.tensor(one["frames"]) @ weights["output.weight"].T + weights["output.bias"]
        torch.testing.assert_close(torch.tensor(one["logits"]), expected)


def test_a_trainings_checkpoint_goes_in_and_the_file_goes_on_to_other_jobs(cairn):
    params = GIVEN | {"returnn_config": "$config", "model_checkpoint": "$train.checkpoints.1"}
    copy = {
        "run": ["cp", "$forward.scores_v1_json", "$train.checkpoints.1", str(cairn.folder)],
    }
    jobs = {
        "train": training(),
        "forward": {"kind": "returnn_forward", "with": params | {"cpu_rqmt": 1, "device": "cpu"}},
        "copy": {"kind": "command", "with": copy},
    }
    submit(cairn, "run", jobs, timeout=300)
    check_scores(
        cairn.folder / "scores.v1.json", torch.load(cairn.folder / "epoch.001.pt")["model"]
    )


def test_a_trainings_config_runs_forward_with_the_weights_that_it_is_given(tmp_path):
    weights = {"output.weight": torch.randn(4, 5), "output.bias": torch.randn(4)}
    checkpoint = tmp_path / "it's.004.pt"
    torch.save({"model": weights, "epoch": 4, "step": 9}, checkpoint)
    settings = 'task, model, load, start_epoch = "train", "elsewhere/epoch", "other", 1\n'
    job = forward(tmp_path, settings, model_checkpoint=checkpoint).ok()
    check_scores(job / "scores.v1.json", weights)
    assert "the config's load = 'other' gives way" in job.log


def test_it_runs_without_a_checkpoint_and_names_a_file_that_is_missing(tmp_path):
    job = forward(tmp_path, output_files=["scores.v1.json", "prior.txt"])
    assert "RETURNN wrote no prior.txt" in job.error()
    assert json.loads((job / "scores.v1.json").read_text())


def test_weights_that_would_not_count_in_the_id_are_refused(tmp_path):
    assert "give them as model_checkpoint" in forward(tmp_path, "load = 'elsewhere'\n").error()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config": {"load": "weights"}}, "as model_checkpoint"),
        ({"post_config": {"device": "cpu"}}, "a parameter of the job itself"),
        ({"output_files": ["a.b", "a_b"]}, "two outputs would be named 'a_b'"),
        ({"output_files": ["../a"]}, "outside the job's folder"),
    ],
)
def test_refused_before_running(tmp_path, capfd, changes, message):
    with pytest.raises(subprocess.CalledProcessError):
        forward(tmp_path, **changes)
    assert message in capfd.readouterr().err


def test_a_recipe_has_the_files_as_attributes():
    job = client.Experiment("forward").returnn_forward(**GIVEN)
    assert isinstance(job.scores_v1_json, client.File)
    assert isinstance(job.returnn_config_file, client.File)
