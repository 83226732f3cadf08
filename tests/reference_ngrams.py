"""Modified Kneser-Ney and backing off, written plainly, and texts to try them on."""

import math
import random
from collections import Counter, defaultdict
from pathlib import Path

MARKS = ("<unk>", "<s>", "</s>")


def toy_text(seed, sentences, words):
    """Rare and common words, each of which tends to be followed by a few others."""
    draw = random.Random(seed).random  # No other method draws alike in every Python version.
    lines = []
    for _ in range(sentences):
        line = [int(words ** draw())]
        while draw() < 0.8:
            rank = int(words ** draw())
            line.append(rank if draw() < 0.5 else (7 * line[-1] + rank % 2) % words)
        lines.append(" ".join(f"w{word}" for word in line))
    return lines


def read_arpa(path):
    """{n-gram: (log10 probability, log10 back-off weight)}"""
    rows = [line.split("\t") for line in Path(path).read_text().splitlines() if "\t" in line]
    return {
        tuple(words.split(" ")): (float(score), max(float(rest[0]), -99) if rest else 0.0)
        for score, words, *rest in rows
    }


def assert_same_model(found, expected):
    assert found.keys() == expected.keys()
    wrong = {
        ngram: (found[ngram], numbers)
        for ngram, numbers in expected.items()
        if math.dist(found[ngram], numbers) > 1e-5
    }
    assert wrong == {}


def score(model, context, word):
    if (*context, word) in model:
        return model[(*context, word)][0]
    return model.get(context, (0, 0))[1] + score(model, context[1:], word)


def score_sentence(model, words):
    """The log10 probability of each word, and of the end."""
    words = ("<s>", *(word if (word,) in model else "<unk>" for word in words), "</s>")
    return [score(model, words[:i], words[i]) for i in range(1, len(words))]


def discounts(counts):
    """What is taken from a count of 0, 1, 2, and 3 or more. The last line is lmplz's fallback."""
    n = Counter(counts)
    if n[1] and n[2] and n[3]:
        ratio = n[1] / (n[1] + 2 * n[2])
        found = [k - (k + 1) * ratio * n[k + 1] / n[k] for k in (1, 2, 3)]
        if min(found) >= 0:
            return [0, *found]
    return [0, 0.5, 1, 1.5]


def estimate(lines, order, prune=(0,)):
    """The model that lmplz would make of these sentences, in the form that `read_arpa` gives."""
    sentences = [("<s>", *line.split(), "</s>") for line in lines]
    words = dict.fromkeys([*MARKS, *(word for it in sentences for word in it)])
    numbers = {word: number for number, word in enumerate(words)}
    seen = Counter(
        it[start:end]
        for it in sentences
        for end in range(2, len(it) + 1)
        for start in range(max(end - order, 0), end)
    )
    # Below the highest order, an n-gram's count is the number of different words seen before it.
    before = Counter(ngram[1:] for ngram in seen)
    counts = {it: n if len(it) == order or it[0] == "<s>" else before[it] for it, n in seen.items()}
    # When lmplz estimates the discounts, the n-gram that it sorts last and that one's suffixes
    # enter with their plain counts. This does the same, so that the numbers agree.
    last = max(seen, key=lambda it: [numbers[word] for word in reversed(it)])
    for_discounts = counts | {last[i:]: seen[last[i:]] for i in range(len(last))}
    kept = {it for it, n in seen.items() if n > prune[min(len(it), len(prune)) - 1]}
    kept |= {(mark,) for mark in MARKS}
    probability, backoff = {(): 1 / (sum(len(it) == 1 for it in kept) - 1)}, {}
    for length in range(1, order + 1):
        discount = discounts(n for it, n in for_discounts.items() if len(it) == length)
        total, left = Counter(), defaultdict(dict)
        for it in (it for it in kept | set(seen) if len(it) == length):
            count = counts.get(it, 0)
            total[it[:-1]] += count
            if it in kept:
                left[it[:-1]][it] = count - discount[min(count, 3)]
        for context, own in left.items():
            backoff[context] = 1 - sum(own.values()) / total[context]
            for it, count in own.items():
                probability[it] = count / total[context] + backoff[context] * probability[it[1:]]
    probability[("<s>",)] = 1
    return {
        it: tuple(math.log10(x) if x > 0 else -99 for x in (probability[it], backoff.get(it, 1)))
        for it in kept
    }
