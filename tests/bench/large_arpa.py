"""Generates a 4-gram ARPA file of any size, and likely sentences of it.

As in an estimated model, words follow Zipf's law, and every n-gram's context and suffix are listed.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

END, START, UNKNOWN = range(3)
# The shares of the 2-, 3- and 4-grams in LibriSpeech's official model, roughly.
SHARES = (0.26, 0.32, 0.42)
LISTED_MASS = 0.7  # Of a context's probability; the rest backs off.


@dataclass
class Order:
    """Sorted by context and word. `context` and `suffix` are rows of the order below."""

    context: np.ndarray
    suffix: np.ndarray
    word: np.ndarray
    probability: np.ndarray
    starts: np.ndarray  # For each row of the order below, where its children start; then the end.


class LargeModel:
    def __init__(self, words: list[str], entries: int, seed: int = 0) -> None:
        """`words` are in the order of their frequency."""
        self.names = ["</s>", "<s>", "<unk>", *words]
        random = np.random.default_rng(seed)
        size = len(self.names)
        zipf = np.concatenate([[0.7, 1e-99, 1e-5], 1 / np.arange(1, len(words) + 1)])
        zipf /= zipf.sum()
        none = np.zeros(size, np.int64)
        self.orders = [Order(none, none, np.arange(size), zipf, np.array([0, size]))]
        reach = np.concatenate([[0, 0.05, 0], zipf[3:]])  # How often each row is a context.
        for share in SHARES:
            self.orders.append(self._extend(random, reach, round(share * (entries - size))))
            new = self.orders[-1]
            reach = reach[new.context] * new.probability * (new.word != END)

    def _extend(self, random: np.random.Generator, reach: np.ndarray, count: int) -> Order:
        below = self.orders[-1]
        rows = len(below.word)
        first = below.starts[below.suffix]
        choices = below.starts[below.suffix + 1] - first
        weights = reach ** (0.8 if len(self.orders) == 1 else 0.3) * (choices > 0)
        keys = np.zeros(0, np.int64)
        for _ in range(30):
            if len(keys) >= count:
                break
            draws = random.multinomial(
                2 * (count - len(keys)) + count // 4, weights / weights.sum()
            )
            context = np.repeat(np.arange(rows), draws)
            rank = (choices[context] + 1.0) ** random.random(len(context)) - 1
            suffix = first[context] + rank.astype(np.int64)
            listed = ~np.isin(below.word[suffix], (START, UNKNOWN))
            keys = np.sort(np.concatenate([keys, (context * rows + suffix)[listed]]))
            keys = keys[np.diff(keys, prepend=-1) != 0]
        else:
            raise ValueError("so few words cannot make so many n-grams")
        keys = keys[np.sort(random.choice(len(keys), count, replace=False, shuffle=False))]
        context, suffix = np.divmod(keys, rows)
        weight = np.sqrt(below.probability[suffix]) * random.lognormal(0, 1, count)
        probability = LISTED_MASS * weight / np.bincount(context, weight, rows)[context]
        starts = np.concatenate([[0], np.cumsum(np.bincount(context, minlength=rows))])
        return Order(context, suffix, below.word[suffix], probability, starts)

    def write(self, path: Path) -> None:
        names = np.array([name.encode() for name in self.names])
        names = names.view(np.uint8).reshape(len(self.names), -1)  # Padded with zeros.
        texts = np.array([f"{-n / 1e4:.4f}".encode() for n in range(200_001)])
        texts = texts.view(np.uint8).reshape(len(texts), -1)

        def number(values: np.ndarray) -> np.ndarray:
            return texts[np.minimum(-1e4 * np.log10(values), len(texts) - 1).astype(np.int64)]

        with open(path, "wb") as file:
            counts = "".join(f"ngram {n + 1}={len(it.word)}\n" for n, it in enumerate(self.orders))
            file.write(f"\\data\\\n{counts}".encode())
            for n, order in enumerate(self.orders):
                file.write(f"\n\\{n + 1}-grams:\n".encode())
                for start in range(0, len(order.word), 1 << 16):
                    own = rows = np.arange(start, min(start + (1 << 16), len(order.word)))
                    tab, space, end = (np.full((len(own), 1), it, np.uint8) for it in b"\t \n")
                    columns = []
                    for lower in self.orders[n::-1]:
                        columns[:0] = [space, names[lower.word[rows]]]
                        rows = lower.context[rows]
                    columns[:1] = [number(order.probability[own]), tab]
                    if n + 1 < len(self.orders):
                        starts = self.orders[n + 1].starts
                        is_context = starts[own + 1] > starts[own]
                        columns += [tab, number(np.where(is_context, 1 - LISTED_MASS, 1))]
                    table = np.hstack([*columns, end])
                    file.write(table[table != 0].tobytes())
            file.write(b"\n\\end\\\n")

    def sentence(self, random: np.random.Generator, most_words: int = 40) -> list[str]:
        """It has at least one word."""
        words, length, row = [], 1, START  # The context is this row of the n-grams of this length.
        while len(words) < most_words:
            order = self.orders[length]
            first, end = order.starts[row : row + 2]
            if length > 0 and (first == end or random.random() > LISTED_MASS):
                length, row = length - 1, self.orders[length - 1].suffix[row]
                continue
            sums = np.cumsum(order.probability[first:end])
            chosen = first + np.searchsorted(sums, random.random() * sums[-1])
            if order.word[chosen] == END and words:
                break
            if order.word[chosen] > UNKNOWN:
                words.append(self.names[order.word[chosen]])
                is_highest = length + 1 == len(self.orders)
                length, row = (length, order.suffix[chosen]) if is_highest else (length + 1, chosen)
        return words
