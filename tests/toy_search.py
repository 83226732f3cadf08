"""Small language models and scores, and the search that tries every path."""

import itertools
import math
from collections import defaultdict

import numpy as np
import torch
from by_hand import Job, read_lines, write_features


class Bigrams:
    """A random back-off model. Its numbers need not sum to one."""

    def __init__(self, path, words, seed):
        random = np.random.default_rng(seed)
        self.path = path
        self.first = {it: -random.uniform(0.3, 1.5) for it in [*words, "</s>", "<unk>", "<s>"]}
        self.back = {it: -random.uniform(0, 0.5) for it in self.first if it != "</s>"}
        pairs = itertools.product([*words, "<s>"], [*words, "</s>"])
        self.second = {it: -random.uniform(0, 1.5) for it in pairs if random.random() < 0.5}
        lines = ["\\data\\", f"ngram 1={len(self.first)}", f"ngram 2={len(self.second)}"]
        lines += ["", "\\1-grams:"]
        lines += [f"{p}\t{word}\t{self.back.get(word, 0)}" for word, p in self.first.items()]
        lines += ["", "\\2-grams:", *(f"{p}\t{a} {b}" for (a, b), p in self.second.items())]
        path.write_text("\n".join([*lines, "", "\\end\\", ""]))

    def score(self, words):
        """A natural logarithm, with the sentence's end."""
        known = ["<s>", *(it if it in self.first else "<unk>" for it in words), "</s>"]
        return math.log(10) * sum(
            self.second.get((a, b), self.back[a] + self.first[b])
            for a, b in itertools.pairwise(known)
        )


def random_scores(count, frames, outputs, seed):
    """Sequences of scores. They have each length up to `frames` once, and then that length."""
    logits = np.random.default_rng(seed).normal(0, 1.5, (count, frames, outputs))
    scores = torch.from_numpy(logits).log_softmax(2).numpy()
    return [it[: min(number + 1, frames)] for number, it in enumerate(scores)]


def passing_model(folder, scores, text, **params):
    """Makes a checkpoint that passes its input on unchanged, and features that hold `scores`.

    A job that gets both therefore searches exactly these scores. `text` decides the labels.
    """
    outputs = scores[0].shape[1]
    data = write_features(folder / "text", {"0": (np.zeros((40, outputs)), text)}, {"hop": 0.04})
    trained = Job(folder / "train", "train", train=data, model={"layers": []}, **params).ok()
    checkpoint = torch.load(trained / "checkpoint.pt")
    for weight in checkpoint["model"].values():
        weight.copy_(torch.eye(outputs) if weight.ndim == 2 else torch.zeros(outputs))
    torch.save(checkpoint, folder / "passing.pt")
    sequences = {str(number): (it, "") for number, it in enumerate(scores)}
    features = write_features(folder / "features", sequences, {"hop": 0.04})
    return {"checkpoint": folder / "passing.pt", "features": features}


def stored(folder, given):
    return {"scores": Job(folder / "forward", "forward", **given).ok() / "scores.hdf"}


def nbest_of(job):
    return [line["nbest"] for line in read_lines(job.ok() / "nbest.jsonl")]


def all_paths(scores):
    for path in itertools.product(range(scores.shape[1]), repeat=len(scores)):
        yield path, sum(frame[output] for frame, output in zip(scores, path, strict=True))


def ctc_sums(scores, labels):
    """By each sequence of labels, the logarithm of its paths' sum. The blank is the last output."""
    sums = defaultdict(float)
    for path, score in all_paths(scores):
        spelt = tuple(labels[it] for it, _ in itertools.groupby(path) if it < len(labels))
        sums[spelt] += math.exp(score)
    return {spelt: math.log(total) for spelt, total in sums.items()}


def assert_ranks(found, candidates, count=4):
    """Checks that the n-best list `found` starts with the `count` best texts, and their scores.

    `candidates` are pairs of a text and a score. A text that occurs again counts with its best.
    """
    best = dict(sorted(candidates, key=lambda it: it[1]))
    expected = sorted(best.values(), reverse=True)[:count]
    np.testing.assert_allclose([it["score"] for it in found[:count]], expected, atol=1e-3)
    np.testing.assert_allclose([best[it["text"]] for it in found[:count]], expected, atol=1e-3)
