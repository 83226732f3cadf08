"""Feeds a model whose weights are inputs."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ._pytorch.private_torch import pytree


def match_input_parameters(
    model: torch.nn.Module, names: Iterable[str], args: Sequence[Any] | None = None
) -> dict[str, Any]:
    """Gives each name its value: a weight of `model`, or else the next of `args`.

    A weight goes by its key in the state dict, or as an export with fake weights names it: `p_` for
    a parameter, `b_` for a buffer or `c_` for another tensor, then its path with underscores.
    """
    others = [
        (f"{path}.{name}".lstrip("."), value)
        for path, module in model.named_modules(remove_duplicate=False)
        for name, value in vars(module).items()
        if isinstance(value, torch.Tensor)
    ]
    weights: dict[str, Any] = {}
    for prefix, named in (
        ("c_", others),
        ("b_", model.named_buffers(remove_duplicate=False)),
        ("p_", model.named_parameters(remove_duplicate=False)),
    ):
        for path, value in named:
            spelled = prefix + re.sub(r"\W", "_", path)
            if prefix != "c_":
                weights[path] = value
            # Paths such as a.b_c and a_b.c are spelled alike, and capture numbers the later ones.
            name, number = spelled.lower(), 0
            while name in weights and weights[name] is not value:
                number += 1
                name = f"{spelled.lower()}_{number}"
            weights[name] = value
            weights.setdefault(spelled, value)
    names = list(names)
    inputs = [name for name in names if name not in weights]
    values = [it for it in pytree.tree_leaves(args or ()) if it is not None]
    if len(values) != len(inputs):
        values = [it for it in values if isinstance(it, torch.Tensor)]
    if len(values) != len(inputs):
        raise ValueError(
            f"{inputs} are not weights of {type(model).__name__}, so args must hold "
            f"{len(inputs)} tensors for them, not {len(values)}"
        )
    found = weights | dict(zip(inputs, values, strict=True))
    return {name: found[name] for name in names}
