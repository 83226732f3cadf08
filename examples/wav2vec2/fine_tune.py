"""Fine-tunes wav2vec 2.0 on a part of AN4, and scores it before and after.

It needs a Python with `transformers`, and Carnegie Mellon's AN4 with its folders `etc` and `wav`:

    cairn run examples/wav2vec2/fine_tune.py --set an4=FOLDER
"""

import json
import re
from pathlib import Path

import cairn

AN4 = Path(cairn.setting("an4", "an4"))
NAME = cairn.setting("model", "facebook/wav2vec2-base-960h")
PARTS = cairn.setting("parts", 8)  # An epoch sees one such part of the training data.
EPOCHS = cairn.setting("epochs", 3)


@cairn.function(outputs={"manifest": "manifest.jsonl"})
def list_utterances(root: Path, part: str) -> None:
    files = (root / f"etc/an4_{part}.fileids").read_text().split()
    lines = (root / f"etc/an4_{part}.transcription").read_text().splitlines()
    with open("manifest.jsonl", "w") as manifest:
        for file, line in zip(files, lines, strict=True):
            text = re.sub(r"</?s>|\(.*\)", "", line).strip()
            audio = next(root.glob(f"wav/{file}.*"))  # It is passed around in several formats.
            row = {"id": file, "audio": str(audio), "text": text}
            print(json.dumps(row), file=manifest)


@cairn.function(outputs={"vocabulary": "vocab.json"})
def fetch_labels(name: str) -> None:
    from transformers import Wav2Vec2CTCTokenizer

    Path("vocab.json").write_text(
        json.dumps(Wav2Vec2CTCTokenizer.from_pretrained(name).get_vocab())
    )


experiment = cairn.Experiment("wav2vec2")
train, test = (
    experiment.corpus(
        f"{part}_corpus",
        manifest=experiment.add(list_utterances(AN4, part), f"{part}_list").manifest,
    ).corpus
    for part in ("train", "test")
)
# The same list in the same order, so that the pretrained output layer is kept.
labels = experiment.add(fetch_labels(NAME), "labels").vocabulary

# With a rate of 0, a training only gives the pretrained weights the form of a checkpoint.
for weights, rate, parts, epochs in [
    ("pretrained", 0, 30 * PARTS, 1),
    ("tuned", 5e-5, PARTS, EPOCHS),
]:
    training = experiment.train(
        "train",
        at={"weights": weights},
        train=train,
        front_end={"type": "waveform", "normalize": "mean_variance"},
        labels={"type": "list", "file": labels},
        model={"python": "recognizer.py:Recognizer", "args": {"name": NAME}},
        optimizer={
            "type": "adamw",
            "groups": [{"match": r"\.feature_extractor\.", "frozen": True}],
        },
        learning_rate=rate,
        schedule={"type": "one_cycle", "epochs": epochs, "peak_at": 0.15},
        max_gradient_norm=1,
        batch={"max_sequences": 4},
        sub_epochs=parts,
        num_epochs=epochs,
        needs={"cpu": 2},
    )
    heard = experiment.recognize(
        "recognize", checkpoint=training.checkpoint, corpus=test, needs={"cpu": 2}
    )
    experiment.score("score", reference=test, hypotheses=heard.hypotheses)
