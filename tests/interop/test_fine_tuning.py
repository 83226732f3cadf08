"""examples/wav2vec2, with a tiny random model in place of the pretrained one."""

import json
import sys

import numpy as np
import pytest
import torch
from by_hand import read_scores, write_wav
from harness import ROOT

transformers = pytest.importorskip("transformers")
LABELS = ["<pad>", "<s>", "</s>", "<unk>", "|", "B", "A"]


def write_model(folder):
    config = transformers.Wav2Vec2Config(
        vocab_size=len(LABELS),
        hidden_size=16,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=(8, 8),
        conv_kernel=(20, 16),
        conv_stride=(10, 16),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    )
    torch.manual_seed(0)
    (model := transformers.Wav2Vec2ForCTC(config)).save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({it: i for i, it in enumerate(LABELS)}))
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json")).save_pretrained(folder)
    return model.state_dict()


def write_corpus(folder):
    """In the layout of AN4, with a tone for each letter."""
    random = np.random.default_rng(0)
    for name in ("etc", "wav"):
        (folder / name).mkdir(parents=True)
    for part, count in (("train", 32), ("test", 4)):
        texts = {
            f"{part}{i}": random.choice(["A", "B"], random.integers(2, 5)) for i in range(count)
        }
        for id, words in texts.items():
            tones = [np.sin(np.arange(2000) * (0.2 if it == "A" else 0.9)) / 2 for it in words]
            write_wav(folder / f"wav/{id}.wav", np.concatenate(tones), 16000)
        (folder / f"etc/an4_{part}.fileids").write_text("\n".join(texts))
        lines = (f"<s> {' '.join(words)} </s> ({id})" for id, words in texts.items())
        (folder / f"etc/an4_{part}.transcription").write_text("\n".join(lines))


def test_it_is_tuned_with_its_convolutions_frozen(cairn):
    first = write_model(cairn.folder / "model")
    write_corpus(cairn.folder / "an4")
    settings = {
        "an4": cairn.folder / "an4",
        "model": cairn.folder / "model",
        "parts": 1,
        "epochs": 4,
    }
    options = [word for key, it in settings.items() for word in ("--set", f"{key}={it}")]
    recipe = ROOT / "examples/wav2vec2/fine_tune.py"
    cairn("run", recipe, *options, env={"CAIRN_PYTHON": sys.executable}, timeout=600)

    log = cairn.says("logs", "train[weights=tuned]")
    assert "runs live" in log and "cannot be saved" not in log
    before, after = (
        torch.load(cairn.path(f"train[weights={it}].checkpoint"))["model"]
        for it in ("pretrained", "tuned")
    )
    for name, weight in first.items():
        assert before[f"pretrained.{name}"].equal(weight)
        assert after[f"pretrained.{name}"].equal(weight) == (".feature_extractor." in name), name
    scores = read_scores(cairn.path("train[weights=tuned].learning_rates"))
    assert scores[4]["train_loss_ctc"] < scores[1]["train_loss_ctc"]
    assert cairn.json("plan", recipe, *options, env={"CAIRN_PYTHON": sys.executable})[
        "counts"
    ].keys() == {"done"}
