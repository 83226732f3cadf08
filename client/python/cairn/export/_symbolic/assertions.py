"""Conditions on data that a graph can take for granted, provided that it checks them as it runs.

`assert (x >= 0).all()` and `if lengths.max() > limit: raise ...` are branches of which only one
side goes on. The byte code tells which side that is.
"""

import contextlib
import dis
import functools
import inspect
import itertools
import re
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .. import _rewrite
from .._errors import REQUIREMENT, is_users, users_line, users_line_in_text
from .._limits.guards import branching_line
from .._pytorch import private_torch

aten = torch.ops.aten
_PASSING = "inputs that pass the check at "
_TYPICAL_SIZE = 64
_PYTORCHS_MESSAGE = re.compile(r"Runtime assertion failed for expression (.*) on node .*", re.S)
_LEADING_UP_TO_A_JUMP = ("TO_BOOL", "UNARY_NOT", "COPY", "DUP_TOP", "EXTENDED_ARG")


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> dict[int, dis.Instruction]:
    return {it.offset: it for it in dis.get_instructions(code)}


def instructions_from(code: CodeType, offset: int) -> list[dis.Instruction]:
    """The one at that offset or around it, and all that follow."""
    by_offset = _instructions(code)
    start = max(it for it in by_offset if it <= offset)
    following = [it for at, it in by_offset.items() if at >= start]
    return following[following[0].opname == "EXTENDED_ARG" :]


def _always_raises(code: CodeType, offset: int) -> bool:
    """Whether every way on from there ends in a raise statement."""
    waiting, seen = [offset], set()
    while waiting:
        for it in instructions_from(code, waiting.pop()):
            if it.offset in seen or it.opname == "RAISE_VARARGS":
                break
            seen.add(it.offset)
            if it.opname.startswith(("RETURN", "YIELD")):
                return False
            if "JUMP" in it.opname:
                if it.argval <= it.offset:
                    return False
                waiting.append(it.argval)
                if "_IF_" not in it.opname:
                    break
    return True


def _users_frame() -> FrameType | None:
    frame = inspect.currentframe()
    while frame is not None and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def _passing_outcome(frame: FrameType, is_equation: bool = False) -> bool | None:
    """The frame asks for a truth value. If one answer makes it raise, this gives the other."""
    first, *following = instructions_from(frame.f_code, frame.f_lasti)
    if not first.opname.startswith(("COMPARE_OP", "CALL")):
        following.insert(0, first)
    is_negated = is_equation and "!=" in first.argrepr  # Shapes differ if a size is not equal.
    for it, after in itertools.pairwise(following):
        is_negated ^= it.opname == "UNARY_NOT"
        if it.opname in _LEADING_UP_TO_A_JUMP:
            continue
        if not (jump := re.search("JUMP.*_IF_(TRUE|FALSE)", it.opname)):
            return None
        jumps_at = (jump[1] == "TRUE") != is_negated
        raises = {
            jumps_at: _always_raises(frame.f_code, it.argval),
            not jumps_at: _always_raises(frame.f_code, after.offset),
        }
        return None if raises[True] == raises[False] else raises[False]
    return None


def truth(tensor: torch.Tensor) -> bool:
    """In place of bool(tensor). Where only one outcome goes on, the graph checks for that one."""
    frame = _users_frame() if isinstance(tensor, private_torch.FakeTensor) else None
    if frame is None or (outcome := _passing_outcome(frame)) is None:
        # Asked from here, it counts as the user's branch and not as an operator's question.
        return bool(tensor.bool().item())
    line = users_line(traceback.extract_stack(frame))
    private_torch.assert_value(tensor.bool() == outcome, REQUIREMENT + _PASSING + line)
    return outcome


class Assertions:
    """Answers the questions about data that capture may answer, and words the graph's checks.

    With `guessing`, an operator's shape rule also gets an answer: the one for a typical size.
    """

    def __init__(self, guessing: bool) -> None:
        self._guessing = guessing
        self._lines: dict[str, str] = {}  # Of the user's assertions, by the symbols in them.

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        with private_torch.assuming_of_data(self._answer):
            yield

    def _answer(self, condition: sympy.Basic, hints: dict[sympy.Symbol, int]) -> bool | None:
        if (frame := _users_frame()) is None:
            return None
        if line := branching_line():
            if (outcome := _passing_outcome(frame, isinstance(condition, sympy.Eq))) is not None:
                self._lines[str(condition if outcome else sympy.Not(condition))] = line
            return outcome
        if not self._guessing:
            return None
        typical = hints | dict.fromkeys(free_unbacked_symbols(condition), _TYPICAL_SIZE)
        return bool(condition.xreplace({it: sympy.Integer(n) for it, n in typical.items()}))

    def reword(self, program: ExportedProgram) -> None:
        """Makes the assertions' messages name the user's line, and not PyTorch's symbols."""
        for node in _rewrite.calls(program.graph_module):
            if node.target is not aten._assert_scalar.default:
                continue
            if found := _PYTORCHS_MESSAGE.fullmatch(str(node.args[1])):
                node.update_arg(1, REQUIREMENT + self._wording(found[1], node))

    def _wording(self, condition: str, node: Node) -> str:
        if line := self._lines.get(condition):
            return _PASSING + line
        waiting = list(node.all_input_nodes)
        while waiting and "unbacked_bindings" not in waiting[0].meta:
            waiting += waiting.pop(0).all_input_nodes
        line = users_line_in_text(waiting[0].meta.get("stack_trace", "")) if waiting else ""
        subject = "the number that is read from the data" + (line and f" at {line}")
        if bound := re.fullmatch(r"u\d+ ([<>])= (-?\d+)", condition):
            limit = f"at {'least' if bound[1] == '>' else 'most'} {bound[2]}"
            return f"inputs for which this is {limit}: {subject}"
        return f"inputs that agree with {subject}"
