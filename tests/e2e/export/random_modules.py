"""Small modules, composed at random, whose behaviour turns on their inputs' sizes.

Each is Python source, so that a failure shows code that can be run as it is. A step takes `y` of
[batch, frames, 4] to another such tensor. It may also use the input `x`, and `past`, which has a
length of its own.
"""

import random

# {a} and {b} are small numbers, {c} and {d} any, {k} is 2 or 3, and {test} is a condition on sizes.
SLICES = [
    "y = y[:, :{c}]",
    "y = y[:, {c}:]",
    "y = y[:, -{c}:]",
    "y = y[:, :-{a}]",
    "y = y[:, {a}:{c}]",
    "y = y[:, -{c}:-{a}]",
    "y = y[:, -{c}:{d}]",
    "y = y[:, {a}:{c}:{k}]",
    "y = y[:, ::{k}]",
    "y = y[:, : y.shape[1] // {k}]",
    "y = y[:, y.shape[1] - {a} :]",
    "y = y[:, : y.shape[1] // {k} * {k}]",
    "y = y[:, : past.shape[1]]",
    "y = y[:, -past.shape[1] :]",
    "y = y[:, : min(y.shape[1], {c})]",
    "y = y[:{a}]",
    "y = y.narrow(1, 0, {a})",
    "y = y.split({c}, 1)[0]",
    "y = y.chunk({k}, 1)[-1]",
    "y = y + torch.arange({c} * 4.0).view(1, {c}, 4)[:, : y.shape[1]].sum(1, True)",
]
WRITES = [
    "y = y.clone(); y[:, {c}:] = 0",
    "y = y.clone(); y[:, :{c}] *= 2",
    "y = y.clone(); y[:, -{c}::{k}] += 1",
    "y = y.clone(); y[:, :{a}, :2] = y[:, -{a}:, 2:] + 1",
]
PADS = [
    "y = F.pad(y, (0, 0, {a}, {b}))",
    "y = F.pad(y, (0, 0, -{a}, {b}), value=1.0)",
    "y = F.pad(y, (0, 0, 0, -y.shape[1] % {k}))",
    "y = F.pad(y, (0, 0, 0, {c} - y.shape[1]))",
    "y = F.pad(y, (0, 0, max({c} - y.shape[1], 0), 0))",
    "y = F.pad(y.mT, ({a}, {b}), 'replicate').mT",
    "y = F.pad(y.mT, ({a}, 0), 'reflect').mT",
]
JOINS = [
    "y = torch.cat([past, y], 1)",
    "y = torch.cat([y, x], 1)",
    "y = torch.cat([past, y], 1)[:, -{c}:]",
    "y = torch.cat([y[:, {a}:], y[:, :{a}]], 1)",
    "y = torch.stack([y, -y], 2).flatten(1, 2)",
    "y = y + past.sum(1, True)",
    "y = y.repeat(1, {k}, 1)",
    "y = y.roll({c}, 1)",
    "y = y.flip(1)",
]
VIEWS = [
    "y = y.reshape(y.shape[0], -1, 2, 2).transpose(2, 3).flatten(2)",
    "y = y.reshape(-1, 4).cumsum(0).view(y.shape)",
    "y = y.transpose(0, 1).reshape(y.shape)",
    "y = y.reshape(y.shape[0], y.shape[1] // {k}, {k}, 4).sum(2)",
    "y = y.unfold(1, {a}, {k}).sum(-1)",
    "y = y + y.sum(1, True).squeeze().sum(0)",
    "y = y[:, :1].expand(-1, x.shape[1], -1)",
    "y = y + (y @ y.mT)[:, :{c}].diagonal(0, 1, 2).sum(1)[:, None, None] / 99",
    "y = F.avg_pool1d(y.mT, {k}, ceil_mode=True).mT",
    "y = F.max_pool1d(y.mT, 3, {k}, 1).mT",
    "y = F.interpolate(y.mT, scale_factor={a} / {k}).mT",
]
USES_OF_SIZES = [
    "y = y * y.shape[1] / 9",
    "y = y / max(y.shape[1], 1)",
    "y = y - y.mean(1, True)",
    "y = y.mean(1, True)",
    "y = y.sum(1, True)",
    "y = y.softmax(1)",
    "y = y + torch.arange(y.shape[1])[:, None]",
    "y = y + torch.ones_like(y).cumsum(1)",
]
BRANCHES = [
    "y = y + 1 if {test} else y",
    "y = y if {test} else y[:, :{c}]",
    "y = torch.cat([past, y], 1) if {test} else y",
    "y = y if {test} else y.contiguous()",
]
STEPS = [SLICES, SLICES, SLICES, WRITES, PADS, JOINS, VIEWS, USES_OF_SIZES, BRANCHES, BRANCHES]
ENDS = ["y", "y", "y * 2", "y.sum(1)", "y.mean(1)", "y.flatten(1)", "y, y.shape[1]"]
SIZES = ["y.shape[1]", "y.shape[1]", "x.shape[1]", "len(y)", "past.shape[1]", "y.numel()"]
TESTS = [
    "{size} == 0",
    "{size} == 1",
    "{size} > 1",
    "{size}",
    "{size} < {a}",
    "{size} > {c}",
    "{size} == {c}",
    "{size} % {k} == 0",
    "{size} > {other}",
    "({size} == 1 and {other} > {c})",
    "({size} == 0 and {other} == {a})",
    "({size} < 3 and {other} % {k} == 1)",
]


class RandomModule:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.constants = set()
        steps = [self._filled(dice.choice(dice.choice(STEPS))) for _ in range(dice.randint(1, 3))]
        lines = ["y = x", *steps, f"return {dice.choice(ENDS)}"]
        self.has_past = any("past" in it for it in steps)
        self.source = (
            "import torch\nimport torch.nn.functional as F\n\nclass Net(torch.nn.Module):\n"
            f"    def forward(self, x{', past' * self.has_past}):\n"
            + "".join(f"        {it}\n" for it in lines)
        )
        self.varies_batch = any("len(y)" in it for it in steps) or dice.random() < 0.3

    def _filled(self, template):
        dice = self.dice
        numbers = {name: dice.randint(1, 4) for name in "ab"}
        numbers |= {name: dice.choice([2, 3, 5, 8, 13, 20, 32, 50, 100]) for name in "cd"}
        numbers |= {
            "k": dice.randint(2, 3),
            "size": dice.choice(SIZES),
            "other": dice.choice(SIZES),
        }
        template = template.replace("{test}", dice.choice(TESTS))
        self.constants |= {numbers[it] for it in "abcd" if f"{{{it}}}" in template}
        return template.format(**numbers)

    def examples(self):
        """Sizes (batch, frames, past), of which the first that the module takes is the example."""
        for _ in range(8):
            batch = self.dice.choice([1, 2, 3]) if self.varies_batch else 2
            yield batch, self.dice.choice([4, 6, 7, 12, 23, 60]), self.dice.choice([2, 5, 9])

    def sizes(self):
        """From 0 to far past every constant, around each, and around what steps may make of it."""
        reach = sum(self.constants)
        lengths = {*range(8), reach + 1, 4 * reach + 30, 9 * reach + 41}
        lengths |= {it * k + step for it in self.constants for k in (1, 2) for step in (-1, 0, 1)}
        lengths = sorted(lengths)
        batches = [0, 1, 1, 2, 3, 5] if self.varies_batch else [2]
        found = [(self.dice.choice(batches), it, self.dice.choice(lengths)) for it in lengths]
        for tiny in (0, 1, 2):
            if self.has_past:
                found += [(batches[-1], it, tiny) for it in lengths]
                found += [(batches[-1], tiny, it) for it in lengths]
            if self.varies_batch:
                found += [(tiny, it, self.dice.choice(lengths)) for it in lengths]
        if self.varies_batch:
            found += [(it, self.dice.randint(0, 5), 3) for it in lengths if it < 200]
        return found
