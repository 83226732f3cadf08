"""Automata by sequence tag. RETURNN asks a RASR process for them; here a function supplies them."""

import ctypes
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._automata import fast_baum_welch
from ._library import Text, native


class Automaton(NamedTuple):
    """One sequence's automaton. It starts in state 0 and ends in the last state."""

    num_states: int
    edges: Tensor
    """As (3,E), with the rows from, to and class."""
    weights: Tensor
    """The cost of each edge."""


Provider = Callable[[str], tuple[int, Any, Any]]


class OpenFstAutomata:
    """Reads the automaton of a tag from FOLDER/TAG + suffix, in the text form that fstprint writes.

    Label n stands for class n - label_offset, because OpenFst keeps 0 for epsilon. `acceptor` says
    whether arcs have one label or two, and is only needed where the file leaves that open.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        suffix: str = ".fst.txt",
        acceptor: bool | None = None,
        label_offset: int = 1,
    ) -> None:
        self.folder, self.suffix = Path(folder), suffix
        self.acceptor, self.label_offset = acceptor, label_offset

    def __call__(self, tag: str) -> Automaton:
        name = Path(tag + self.suffix)
        if name.is_absolute() or ".." in name.parts:
            raise ValueError(f"tags holds {tag!r}, which leads out of {self.folder}")
        text = (self.folder / name).read_bytes()
        states, edges, weights, error = ctypes.c_int32(), Text(), Text(), Text()
        options = (-1 if self.acceptor is None else int(self.acceptor), self.label_offset)
        size = ctypes.c_int64(len(text))
        if not native.cairn_parse_openfst(
            text, size, *options, ctypes.byref(states), edges, weights, error
        ):
            raise ValueError(f"{self.folder / name}: {error}")
        return Automaton(
            states.value,
            torch.frombuffer(bytearray(bytes(edges)), dtype=torch.int32).view(-1, 3).T,
            torch.frombuffer(bytearray(bytes(weights)), dtype=torch.float32),
        )


def _provider(sprint_opts: Provider | Mapping[str, Any]) -> Provider:
    if callable(sprint_opts):
        return sprint_opts
    if set(sprint_opts) == {"provider"}:
        return _provider(sprint_opts["provider"])
    if "folder" in sprint_opts:
        return OpenFstAutomata(**sprint_opts)
    raise ValueError(
        "sprint_opts must be a function from a tag to (num_states, edges, weights), or "
        '{"folder": PATH} for OpenFst text files; cairn starts no RASR process'
    )


def _checked(tag: str, num_states: int, edges: Any, weights: Any) -> Automaton:
    edges, weights = torch.as_tensor(edges), torch.as_tensor(weights, dtype=torch.float32)
    if edges.shape != (3, weights.numel()) or edges.is_floating_point() or num_states < 1:
        raise ValueError(
            f"the automaton of {tag!r} needs a state, integer edges (3,E) and weights (E), but has "
            f"{num_states}, {tuple(edges.shape)} and {tuple(weights.shape)}"
        )
    edges = edges.cpu().long()
    if ((edges[:2] < 0) | (edges[:2] >= num_states)).any():
        raise ValueError(f"the edges of {tag!r} name a state outside 0 to {num_states - 1}")
    return Automaton(num_states, edges, weights.cpu().flatten())


def fast_baum_welch_by_sprint_automata(
    am_scores: Tensor,
    float_idx: Tensor,
    tags: Sequence[str | bytes],
    sprint_opts: Provider | Mapping[str, Any],
    tdp_scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """fast_baum_welch on one automaton per tag, with its weights multiplied by tdp_scale.

    sprint_opts is a function from a tag to an Automaton, or the arguments of OpenFstAutomata.
    """
    if isinstance(tags, str | bytes) or am_scores.shape[1:2] != (len(tags),):
        raise ValueError("tags must be a list with one name for each sequence of am_scores (T,B,V)")
    provider = _provider(sprint_opts)
    edges, weights = [torch.empty(4, 0, dtype=torch.long)], [torch.empty(0)]
    ends, first = torch.empty(2, len(tags), dtype=torch.long), 0
    for b, raw_tag in enumerate(tags):
        tag = raw_tag.decode() if isinstance(raw_tag, bytes) else raw_tag
        states, own, costs = _checked(tag, *provider(tag))
        edges.append(torch.cat([own[:2] + first, own[2:], torch.full_like(own[2:], b)]))
        weights.append(costs * tdp_scale if tdp_scale else torch.zeros_like(costs))
        ends[0, b], ends[1, b] = first, first + states - 1
        first += states
    return fast_baum_welch(am_scores, torch.cat(edges, 1), torch.cat(weights), ends, float_idx)
