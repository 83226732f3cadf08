"""Each kind of recipe on a real card, beside a CPU. The stand-in has them in their own tests."""

import pytest
import torch
from by_hand import Job, read_lines, read_scores, toy_speech
from toy_audio import LOG_MEL, WAVEFORM_LAYERS, toy_corpus
from toy_models import COMMON

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

STACK = [{"type": "normalize"}, {"type": "stack", "frames": 2}]
SUBSAMPLING = {"type": "conv_subsampling", "units": 16, "channels": 8, "convolutions": 1}
BLOCKS = {"blocks": 2, "heads": 2, "dropout": 0}
CONFORMER = {"type": "conformer", "kernel_size": 5} | BLOCKS
TRANSFORMER = {"type": "transformer"} | BLOCKS
TRANSDUCER = {"type": "transducer", "predictor": {"units": 8}, "joiner": {"units": 24}}
RECIPES = {
    "augmented": (
        [*STACK, {"type": "lstm", "units": 16}],
        {"speed_perturbation": [0.9, 1.0, 1.1], "spec_augment": {"max_feature_width": 3}},
    ),
    "kaldi": ([STACK[0], SUBSAMPLING, CONFORMER], {"front_end": LOG_MEL | {"convention": "kaldi"}}),
    "waveform": (WAVEFORM_LAYERS, {"front_end": {"type": "waveform", "sample_rate": 8000}}),
    "streaming": (
        [
            STACK[0],
            SUBSAMPLING,
            CONFORMER | {"chunk_size": 4, "left_context": 6},
            CONFORMER | {"chunk_size": 4, "positions": "rotary", "conv_norm": "batch"},
            TRANSFORMER | {"causal": True},
        ],
        {},
    ),
    "transducer": ([*STACK, {"type": "lstm", "units": 16}], {"loss": TRANSDUCER}),
    "pruned": (
        [STACK[0], SUBSAMPLING, CONFORMER],
        {"loss": TRANSDUCER | {"pruning": {"band": 3, "warmup_steps": 6}, "ctc_scale": 0.2}},
    ),
    "attention": (
        [STACK[0], SUBSAMPLING, CONFORMER],
        {
            "loss": {
                "type": "attention",
                "decoder": BLOCKS,
                "intermediate_ctc": [{"layer": 2, "block": 0}],
            }
        },
    ),
}


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audio")
    return {"train": toy_corpus(folder / "train", 37, 1), "dev": toy_corpus(folder / "dev", 6, 2)}


def train_everywhere(folder, params):
    """Checks the losses of a card against a CPU's, and gives the CPU's checkpoint."""
    params = COMMON | {"learning_rate": 0.005, "num_epochs": 4} | params
    ways = {"cpu": {}, "gpu": {"gpu": 1}, "bfloat16": {"gpu": 1, "precision": "bfloat16"}}
    jobs = {name: Job(folder / name, "train", **params, **way) for name, way in ways.items()}
    losses = {
        name: {k: v for k, v in read_scores(job.ok() / "learning_rates")[4].items() if "loss" in k}
        for name, job in jobs.items()
    }
    assert losses["gpu"] == pytest.approx(losses["cpu"], rel=2e-3)
    assert losses["bfloat16"] == pytest.approx(losses["cpu"], rel=0.1, abs=0.02)
    return jobs["cpu"] / "checkpoint.pt"


@pytest.mark.parametrize("name", RECIPES)
def test_speech(tmp_path, audio, name):
    layers, more = RECIPES[name]
    params = audio | {"front_end": LOG_MEL, "model": {"layers": layers}} | more
    given = {"checkpoint": train_everywhere(tmp_path, params), "corpus": audio["dev"]}
    for search in ("greedy", "beam"):
        jobs = [
            Job(tmp_path / f"{search}{gpu}", "recognize", **given, search={"type": search}, gpu=gpu)
            for gpu in (0, 1)
        ]
        texts = [[it["text"] for it in read_lines(job.ok() / "hypotheses.jsonl")] for job in jobs]
        assert len(texts[0]) == 6 and texts[0] == texts[1]


def test_a_language_model(tmp_path):
    text = tmp_path / "text"
    text.write_text("".join(line + "\n" for _, line in toy_speech(37, seed=1).values()))
    layers = [
        {"type": "embedding", "units": 16},
        {"type": "lstm", "units": 16, "bidirectional": False},
        TRANSFORMER | {"causal": True},
    ]
    params = {"train": text, "dev": text, "model": {"layers": layers}}
    lm = train_everywhere(tmp_path, params | {"loss": {"type": "language_model"}})
    jobs = [Job(tmp_path / str(gpu), "perplexity", lm=lm, text=text, gpu=gpu) for gpu in (0, 1)]
    on_cpu, on_gpu = (job.ok().value("perplexity") for job in jobs)
    assert on_gpu == pytest.approx(on_cpu, rel=1e-4)
