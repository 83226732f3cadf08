"""RETURNN's TensorFlow backend and TensorFlow itself, which have an environment of their own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from by_hand import ROOT, Attempts, Job

pytestmark = pytest.mark.skipif(
    "CI" in os.environ, reason="TensorFlow takes 1.5 GB; unset CI to run this"
)

FILES = ROOT / "tests/data/returnn-files/tf"
CONFIG = ROOT / "examples/returnn/classifier.config"

CHECK_AVERAGE = """
import sys, numpy as np, tensorflow as tf

graph, average, best, *parts = sys.argv[1:]
readers = [tf.train.load_checkpoint(part) for part in parts]
tf.compat.v1.disable_eager_execution()
saver = tf.compat.v1.train.import_meta_graph(graph)
with tf.compat.v1.Session() as session:
    saver.restore(session, best)
    saver.restore(session, average)
    restored = session.run({each.op.name: each for each in tf.compat.v1.global_variables()})
assert len(restored) == 4
for name, value in restored.items():
    mean = np.mean([reader.get_tensor(name) for reader in readers], 0, "float64")
    assert np.array_equal(value, mean.astype("float32")), name
assert tf.train.load_variable(average, "global_step") == readers[-1].get_tensor("global_step")
"""


@pytest.fixture(scope="module")
def tools():
    script = Path(__file__).with_name("tensorflow_environment.sh")
    folder = Path(
        subprocess.run([script], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    )
    return {"returnn_python_exe": folder / "venv/bin/python", "returnn_root": folder / "returnn"}


def test_training_picking_averaging_and_compiling(tmp_path, tools):
    attempts = Attempts(
        tmp_path,
        tools | {"returnn_config": CONFIG, "config": {"learning_rate": "0.01"}},
        kind="returnn_training",
    )
    attempts.run(num_epochs=2)
    job = attempts.run(num_epochs=3)
    assert "start epoch 1" not in job.log
    assert [event["output"] for event in job.events("publish")] == ["checkpoints.3"]
    best = Job(
        tmp_path / "best",
        "best_checkpoint",
        model_dir=job / "models",
        learning_rates=job / "learning_rates",
        key="dev_score",
    ).ok()
    average = Job(
        tmp_path / "average", "average_checkpoints", checkpoints=[*attempts.published.values()]
    ).ok()
    graph = Job(tmp_path / "graph", "compile_tf_graph", returnn_config=CONFIG, **tools).ok()
    assert sorted(graph.value("model_params")) == ["hidden/W", "hidden/b", "output/W", "output/b"]
    files = [graph / "graph.meta", average / "model/average", best / "model/best"]
    files += [job / f"models/epoch.00{epoch}" for epoch in (1, 2, 3)]
    subprocess.run([tools["returnn_python_exe"], "-c", CHECK_AVERAGE, *files], check=True)


def test_step_by_step_graph(tmp_path, tools):
    options = {"rec_step_by_step": "output", "rec_json_info": True, "output_format": "metatxt"}
    job = Job(
        tmp_path, "compile_tf_graph", returnn_config=FILES / "decoder.config", **tools, **options
    ).ok()
    assert json.loads((job / "rec.info").read_text()) == json.loads(
        (FILES / "decoder.rec.info").read_text()
    )
    for name in ("model_params", "state_vars"):
        assert job.value(name) == (FILES / f"decoder.{name}").read_text().split()
    assert "decode_ops" in (job / "graph.metatxt").read_text()


def test_the_example(cairn, tools):
    env = {"PATH": f"{tools['returnn_python_exe'].parent}:{os.environ['PATH']}"}
    root = f"inputs.returnn.path={tools['returnn_root']}"
    cairn("run", ROOT / "examples/returnn/experiment.yaml", "--set", root, env=env, timeout=600)
    assert cairn.path("average.checkpoint").with_suffix(".index").is_file()
    assert "hidden/W" in cairn.get("graph.model_params")


def test_returnns_own_op_is_compiled(tmp_path, tools):
    job = Job(tmp_path, "compile_native_op", native_op="NativeLstm2", **tools).ok()
    load = """import sys, tensorflow as tf
assert tf.load_op_library(sys.argv[1]).native_lstm2
assert tf.load_op_library(sys.argv[2]).grad_of_native_lstm2"""
    files = [job / "op.so", job / "grad_op.so"]
    # The environment's compiler built them, and TensorFlow would load an older libstdc++.
    env = os.environ | {"LD_PRELOAD": f"{sys.base_prefix}/lib/libstdc++.so.6"}
    subprocess.run([tools["returnn_python_exe"], "-c", load, *files], check=True, env=env)


# Each option of compile_tf_graph leaves a mark in this network's graph.
CHANGING = """
def get_network(epoch, **_):
    layer = {"class": "copy", "from": "hidden", "dropout": 0.5, "is_output_layer": True}
    return network | {f"of_epoch_{epoch}": layer}
"""
NODE_NAMES = """
import sys, tensorflow as tf
from google.protobuf import text_format

graph, data = tf.compat.v1.GraphDef(), open(sys.argv[1], "rb").read()
text_format.Parse(data, graph) if sys.argv[1].endswith("txt") else graph.ParseFromString(data)
print(*(node.name for node in graph.node))
"""


@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        (
            {"output_format": "pbtxt", "epoch": 1, "device": "cpu"},
            ["of_epoch_1/"],
            ["dropout", "objective/", "all_summaries"],
        ),
        (
            {
                "output_format": "pb",
                "epoch": 7,
                "train": 1,
                "eval": 1,
                "summaries_tensor_name": "all_summaries",
            },
            ["of_epoch_7/", "dropout", "objective/", "all_summaries"],
            ["globals/train_flag"],
        ),
        (
            {"output_format": "pb", "epoch": 1, "train": -1, "verbosity": 1},
            ["globals/train_flag"],
            [],
        ),
    ],
)
def test_graph_options(tmp_path, tools, options, present, absent):
    job = Job(
        tmp_path,
        "compile_tf_graph",
        returnn_config=CONFIG,
        python_epilog=CHANGING,
        **tools,
        **options,
    ).ok()
    command = [
        tools["returnn_python_exe"],
        "-c",
        NODE_NAMES,
        job / f"graph.{options['output_format']}",
    ]
    names = subprocess.check_output(command, text=True)
    assert [mark for mark in present + absent if mark in names] == present
    assert ("layer /" in job.log) == ("verbosity" not in options)


def test_search_changes_the_graph(tmp_path, tools):
    def has_beams(search):
        options = {"search": search, "output_format": "pbtxt"}
        options["python_epilog"] = 'network["output"]["max_seq_len"] = 5'
        job = Job(
            tmp_path / str(search),
            "compile_tf_graph",
            returnn_config=FILES / "decoder.config",
            **tools,
            **options,
        )
        return "TopKV2" in (job.ok() / "graph.pbtxt").read_text()

    assert (has_beams(0), has_beams(1)) == (False, True)
