"""A user's step, and the same as a module whose state is a list of tensors."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._calling import running
from .._errors import CaptureError
from .state import copied, leaves_of, with_leaves

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")  # Those of transformers.
Chunk = Sequence[Tensor]


class Step:
    """Calls the user's step, and tells its outputs from its state."""

    def __init__(self, mod: torch.nn.Module, step: Callable[..., Any] | None, name: str | None):
        self._call = mod if step is None else step
        self.parameters = list(
            inspect.signature(getattr(self._call, "forward", self._call)).parameters
        )
        self._keyword = name or next((it for it in self.parameters if it in _CACHE_NAMES), None)
        self.name = self._keyword or "state"

    def __call__(self, chunk: Chunk, state: Any) -> tuple[Any, Any]:
        if self._keyword is None:
            result = self._call(*chunk, state)
        else:
            result = self._call(*chunk, **{self._keyword: state})
        if isinstance(result, Mapping) and result.get(self.name) is not None:
            return [it for key, it in result.items() if key != self.name], result[self.name]
        if isinstance(result, tuple | list) and len(result) > 1:
            return result[:-1], result[-1]
        raise CaptureError(
            "the step must return its outputs and then its next state, or a dict with "
            f"'{self.name}'; give a `step` that does. A model from transformers needs use_cache"
        )

    def run(self, chunks: Iterable[Chunk], state: Any) -> tuple[list[list[Tensor]], list[Any]]:
        """The outputs for each chunk, and the state after it."""
        outputs, states = [], []
        with torch.no_grad(), running.without_fast_attention():
            for chunk in chunks:
                result, state = self([it.clone() for it in chunk], copied(state))
                outputs.append(running.flatten(result))
                states.append(state)
        return outputs, states


class FlatStep(torch.nn.Module):
    """The step, on a state of tensors. With `first`, the last is empty until the stream starts."""

    def __init__(
        self,
        module: torch.nn.Module,
        call: Callable[..., tuple[Any, Any]],
        template: Any,
        name: str,
        paths: list[str],
        first: list[Any],
    ) -> None:
        super().__init__()
        self.module, self.training = module, module.training

        # A closure, since capture would take tensors among the attributes for constants.
        def step(chunk: Chunk, values: Sequence[Any]) -> tuple[Any, ...]:
            state = with_leaves(template, name, dict(zip(paths, values, strict=False)))
            if first and values[-1].shape[0] == 0:
                state = copied(first[0])
            outputs, state = call(chunk, state)
            leaves = leaves_of(state, name)
            started = [values[-1].new_zeros(1)] if first else []
            return outputs, [leaves[path] for path in paths], started

        self.step = step

    def forward(self, chunk: Chunk, state: Sequence[Any]) -> tuple[Any, ...]:
        return self.step(chunk, state)
