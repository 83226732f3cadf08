"""Measures the search beside flashlight-text with KenLM: ./dev bench search [an4|large]...

Both decode the same stored scores on one thread, with the same threshold and scales. A place in
cairn's beam holds what takes two in flashlight's, a prefix with and without a last blank, so cairn
gets half as many.
AN4 is in CAIRN_PUBLIC_DATA/an4. What is trained and generated stays in build/bench-search.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
from large_arpa import LargeModel
from rapidfuzz.distance import Levenshtein

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from by_hand import PROGRAMS, Job, read_lines, write_lines
from harness import ROOT

FOLDER = PROGRAMS.parent / "bench-search"
AN4 = Path(os.environ.get("CAIRN_PUBLIC_DATA", ROOT.parent / "shared/data")) / "an4"
LETTERS = " abcdefghijklmnopqrstuvwxyz"
TARGET = 3
RUNS = 3  # The fastest counts.
MEASURE = """
import os, sys
_, status, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[2], sys.argv[2:]), 0)
with open(sys.argv[1], "w") as file:
    print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, file=file)
sys.exit(status != 0)
"""


def prepare_an4(folder):
    def output(name, kind, file, **params):
        return Job(folder / name, kind, **params).ok() / file

    train, test = (
        output(it, "corpus", "corpus", manifest=AN4 / f"etc/an4_{it}.fileids")
        for it in ("train", "test")
    )
    lstm = [{"type": "lstm", "units": 96}, {"type": "dropout", "rate": 0.2}]
    checkpoint = output(
        "model",
        "train",
        "checkpoint.pt",
        train=train,
        front_end={"type": "log_mel", "num_mels": 40, "normalize": "mean"},
        model={"layers": [{"type": "normalize"}, {"type": "stack", "frames": 3}, *lstm, *lstm]},
        learning_rate=0.005,
        schedule={"type": "one_cycle", "epochs": 30, "peak_at": 0.15},
        max_gradient_norm=1,
        batch={"max_sequences": 8},
        num_epochs=30,
    )
    listed = (AN4 / "etc/an4.dic").read_text().splitlines()
    words = sorted({line.split()[0].partition("(")[0] for line in listed})
    (folder / "words").write_text("\n".join(words))
    lm = output("lm", "ngram", "lm.arpa", text=train, order=3, add_words=folder / "words")
    (folder / "lm.arpa").hardlink_to(lm)
    scores = output("scores", "forward", "scores.hdf", checkpoint=checkpoint, corpus=test)
    (folder / "scores.hdf").hardlink_to(scores)
    return [it["text"] for it in read_lines(test / "manifest.jsonl")]


def noisy_scores(text, random):
    """Like a CTC model's: a spike for each letter, which is now and then outdone by another."""
    blank = len(LETTERS)
    path = [it for c in text for it in [LETTERS.index(c), *[blank] * random.integers(1, 3)]]
    logits = random.normal(0, 1.5, (len(path), blank + 1))
    is_blank = np.equal(path, blank)
    logits[range(len(path)), path] += random.normal(np.where(is_blank, 11, 8), 2.5)
    logits[~is_blank, blank] += 3
    return (logits - np.logaddexp.reduce(logits, 1, keepdims=True)).astype("float32")


def write_scores(path, labels, sequences):
    with h5py.File(path, "w") as file:
        file["labels"] = labels
        file["inputs"] = np.concatenate(sequences)
        file["seqTags"] = [str(number) for number in range(len(sequences))]
        file["seqLengths"] = np.array([[len(it), 0] for it in sequences], "int32")
        file.attrs.update(inputPattSize=len(labels), numLabels=len(labels))


def prepare_large(folder):
    random, words = np.random.default_rng(0), {}
    shares = 1 / np.arange(3, 29)
    while len(words) < 200_000:  # Common words are short.
        length = 1 + random.poisson(0.55 * np.log(len(words) + 2))
        words["".join(random.choice(list(LETTERS[1:]), length, p=shares / shares.sum()))] = None
    (folder / "words").write_text("\n".join(words))
    model = LargeModel(list(words), 20_000_000)
    model.write(folder / "lm.arpa")
    texts = [" ".join(model.sentence(random)) for _ in range(300)]
    sequences = [noisy_scores(it, random) for it in texts]
    write_scores(folder / "scores.hdf", [*LETTERS, "<blank>"], sequences)
    return texts


def measured(command, **options):
    """Its output, CPU seconds and peak MiB. A small Python starts it, or ours would count."""
    usage = FOLDER / "usage"
    done = subprocess.run(
        [sys.executable, "-S", "-c", MEASURE, usage, *command],
        capture_output=True,
        text=True,
        check=False,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, *map(float, usage.read_text().split())


def run_cairn(folder, params):
    """The first run also builds the language model's compact form, if no earlier one has."""
    variables = {"CAIRN_STORE": str(FOLDER)}
    job = Job(folder, "recognize", **params, env=variables).ok()
    command = [PROGRAMS / "cairn-task", "job.json"]
    runs = [measured(command, cwd=folder, env=os.environ | variables)[1:] for _ in range(RUNS)]
    return [it["text"] for it in read_lines(job / "hypotheses.jsonl")], *min(runs)


def compare(name, prepare, search):
    folder = FOLDER / name
    if not (folder / "texts").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_lines(folder / "texts", prepare(folder))
    references = read_lines(folder / "texts")
    search |= {"type": "beam", "lexicon": str(folder / "words"), "lm": str(folder / "lm.arpa")}
    params = {"scores": str(folder / "scores.hdf"), "search": search}

    def errors(texts):
        pairs = zip(references, texts, strict=True)
        return sum(Levenshtein.distance(a.split(), b.split()) for a, b in pairs)

    texts, seconds, memory = run_cairn(
        folder / "job", params | {"search": search | {"size": search["size"] // 2}}
    )
    command = [sys.executable, Path(__file__).with_name("flashlight_search.py")]
    runs = [
        measured(command, input=json.dumps(params)) for _ in range(RUNS if name == "an4" else 1)
    ]
    peer = min((json.loads(it[0]) for it in runs), key=lambda it: it["searching"])
    _, peer_whole, peer_memory = runs[-1]
    # All of cairn's job counts, and of the peer only the calls that decode.
    ratio = peer["searching"] / seconds
    met = ratio >= TARGET and errors(texts) <= errors(peer["texts"]) and memory <= peer_memory
    print(
        f"{name}, {sum(len(it.split()) for it in references)} words:\n"
        f"  cairn       {errors(texts)} errors, {memory:.0f} MiB, {seconds:.3f} s in all\n"
        f"  flashlight  {errors(peer['texts'])} errors, {peer_memory:.0f} MiB, "
        f"{peer['searching']:.3f} s decoding, {peer['preparing']:.2f} s for its tree, "
        f"{peer_whole:.1f} s in all\n"
        f"  {ratio:.1f}x (target: at least {TARGET}, with no more errors or memory)"
        f"{'' if met else ' MISSED'}",
        flush=True,
    )
    return met


def main():
    cases = {
        "an4": (prepare_an4, {"size": 50, "threshold": 25, "lm_scale": 1, "word_bonus": 1}),
        "large": (prepare_large, {"size": 200, "threshold": 25, "lm_scale": 0.7, "word_bonus": 1}),
    }
    names = sys.argv[1:] or list(cases)
    if "an4" in names and not AN4.exists():
        print(f"an4: skipped, since {AN4} is absent; set CAIRN_PUBLIC_DATA")
        names.remove("an4")
    sys.exit(0 if all([compare(name, *cases[name]) for name in names]) else 1)


if __name__ == "__main__":
    main()
