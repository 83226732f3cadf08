"""examples/librispeech from end to end, on a tiny corpus in which each word is a tone."""

import csv
import gzip
import json
import re

import numpy as np
import yaml
from by_hand import Job, write_wav
from harness import ROOT

EXAMPLE = ROOT / "examples/librispeech"
TONES = {"ONE": 400, "TWO": 1200, "SIX": 2600, "O'ER": 4500}
PARTS = {"train-clean-100": 20, "train-clean-360": 20, "train-other-500": 20}
PARTS |= {f"{use}-{sound}": 4 for use in ("dev", "test") for sound in ("clean", "other")}
LAYERS = [{"type": "normalize"}, {"type": "conv_subsampling", "units": 24, "channels": 4}]
LAYERS.append({"type": "conformer", "heads": 2, "kernel_size": 5, "dropout": 0})
SMALL = {
    "subwords.with.size": 20,
    "subwords.with.type": "bpe",
    "train.for.loss.transducer.predictor.units": 16,
    "train.for.loss.transducer.joiner.units": 16,
    "train.for.loss.transducer.pruning.warmup_steps": 10,
    "train.with.front_end.num_mels": 16,
    "train.with.spec_augment": {"time_masks": 0, "max_feature_width": 1},
    "train.with.model.layers": LAYERS,
    "train.with.learning_rate": 0.02,
    "train.with.batch": {"max_sequences": 6},
    "train.with.precision": "float32",
    "train.with.schedule.epochs": 12,
    "train.with.num_epochs": 12,
    "train.ranks": 2,
    "average.with.best": 2,
    "ctc_tuning.for": {"scale": [0.5], "bonus": [-1000, 0]},
    "transducer_tuning.for": {"scale": [1000, 0.3], "internal": [0.1]},
    "recognize.with.shards": 1,
}
SMALL |= {
    f"{job}.needs": {"cpu": 1}
    for job in ("train", "ctc_scores", "ctc_tuning", "transducer_tuning", "recognize")
}


def write_corpus(folder):
    """Gives the training transcripts."""
    random = np.random.default_rng(1)
    time, texts = np.arange(3000) / 16000, []
    for speaker, (part, count) in enumerate(PARTS.items(), 100):
        chapter = folder / part / str(speaker) / "7"
        chapter.mkdir(parents=True)
        lines = []
        for number in range(count):
            words = random.choice(list(TONES), random.integers(1, 4))
            tones = [np.pad(0.4 * np.sin(2 * np.pi * TONES[it] * time), 800) for it in words]
            id = f"{speaker}-7-{number:04}"
            write_wav(chapter / f"{id}.wav", random.normal(np.concatenate(tones), 0.01), 16000)
            lines.append(f"{id} {' '.join(words)}\n")
            texts += [" ".join(words)] * part.startswith("train")
        (chapter / f"{speaker}-7.trans.txt").write_text("".join(lines))
    return texts


def test_it_runs_from_the_folders_to_the_table(cairn):
    text = cairn.write("text.txt", "\n".join(write_corpus(cairn.folder / "LibriSpeech")))
    arpa = Job(cairn.folder / "lm", "ngram", text=text, order=4).ok() / "lm.arpa"
    cairn.write("4-gram.arpa.gz", gzip.compress(arpa.read_bytes()))
    cairn.write("librispeech-vocab.txt", "".join(f"{word}\n" for word in sorted(TONES)))
    commands = re.search(r"```sh\n(.*?)```", (EXAMPLE / "README.md").read_text(), re.S)[1]
    submit, table = (line.split()[1:] for line in commands.replace("\\\n", "").splitlines())
    given = [ROOT / submit[1], *submit[2:]]

    planned = {job["name"] for job in cairn.json("plan", *given)["jobs"]}
    assert sum(name.startswith("recognize_shard_") for name in planned) == 4 * 4 * 4
    for key, value in SMALL.items():
        given += ["--set", f"jobs.{key}={value if isinstance(value, str) else json.dumps(value)}"]
    cairn("run", *given, "--cpus", 2, timeout=600)

    assert cairn.get("ctc_best.label.bonus") == "0"
    assert cairn.get("transducer_best.label.scale") == "0.3"
    header, *rows = csv.reader(cairn(*table, "--format", "csv").stdout.splitlines())
    sets = ("dev_clean", "dev_other", "test_clean", "test_other")
    assert header == ["system", *(f"{it}.wer" for it in sets)]
    recipe = yaml.safe_load((EXAMPLE / "experiment.yaml").read_text())
    assert [row[0] for row in rows] == list(recipe["jobs"]["recognize"]["for"]["system"])
    for row in rows:
        assert np.mean([float(cell) for cell in row[1:]]) < 50, rows
