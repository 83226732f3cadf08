"""Tells from the words of its name whether an argument holds the sequences' lengths."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from .._errors import CaptureError

_PLURAL = re.compile(r"(|[ixh]s?|seq|in|input|src|feat)(lens|lengths)|sizes")
_SINGULAR = re.compile(r"(|[ixh]s?|seq|in|input|src|feat)(len|length)|size")
_COUNTS = re.compile(r"(n|num)(frames|samples)")
# Words that leave it at the lengths of the input.
_OF_THE_INPUT = re.compile(
    r"(x|in|input|seq|sequence|src|source|feat|feature|frame|mel)s?|audio|speech|wav|wave|waveform"
    r"|signal|spec|utt|data|valid|real|true|raw|enc|encoder|time"
)
# Words that make it something else.
_OF_OTHERS = re.compile(
    r"(y|out|output|target|tgt|label|text|token|state|mask)s?|max|min|dec|decoder|cache|past|prefix"
    r"|prompt|chunk|window|win|hop|context|left|right|segment|kernel|block|beam|batch|hidden|memory"
    r"|pad|padding"
)


def _words(name: str) -> list[str]:
    return [it.lower() for it in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def _is_length(word: str) -> bool:
    return bool(_PLURAL.fullmatch(word) or _SINGULAR.fullmatch(word))


def speaks_of_lengths(name: str) -> bool:
    """Of any lengths: true of `target_len` and `olens`, but not of `silence`."""
    words = _words(name)
    return any(re.fullmatch(r"\w*lengths?|\w*lens|\w{0,4}len|sizes?", it) for it in words) or bool(
        _COUNTS.fullmatch("".join(words))
    )


def _is_for_lengths(parameter: inspect.Parameter, frames: str) -> bool | None:
    """None if its name leaves that open."""
    words = _words(parameter.name)
    others = {it for it in words if not _is_length(it) and not _OF_THE_INPUT.fullmatch(it)}
    others -= set(_words(frames))
    has_value = parameter.default is not parameter.empty and parameter.default is not None
    if has_value or any(map(_OF_OTHERS.fullmatch, others)):
        return False
    if _COUNTS.fullmatch("".join(words)):
        return True
    if not speaks_of_lengths(parameter.name):
        return None if parameter.default is parameter.empty else False
    if words[-1] == "size":
        return None if parameter.default is parameter.empty or not others else False
    if re.fullmatch(r"(o|ys?)(lens?|lengths?)", words[-1]):
        return False
    return True if not others or _PLURAL.fullmatch(words[-1]) else None


def lengths_parameter(forward: Callable[..., Any]) -> str | int | None:
    """The name by which `forward` takes the lengths, or their position, or None if it takes none.

    Raises CaptureError if that is in doubt, since a module that goes without its lengths, or gets
    them in another's place, mostly still trains.
    """
    parameters = list(inspect.signature(forward).parameters.values())
    if len(parameters) < 2 or parameters[0].kind is inspect.Parameter.VAR_POSITIONAL:
        return None
    first, *rest = parameters
    named = [it for it in rest if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
    answers = {it.name: _is_for_lengths(it, first.name) for it in named}
    required = [it.name for it in named if it.default is it.empty]
    found = [name for name, answer in answers.items() if answer]
    open_names = [name for name, answer in answers.items() if answer is None]
    # One that must be given can be for nothing else.
    found = [it for it in found if it in required] or found
    found = found or [it for it in open_names if it in required][:1]
    if missing := [name for name in required if name not in found[:1]]:
        raise CaptureError(
            f"forward needs `{missing[0]}`, but the trainer gives only the frames and, to a "
            "parameter named `lengths`, their lengths"
        )
    if len(found) > 1 or (not found and open_names):
        raise CaptureError(
            f"it is not clear whether forward's `{'` or `'.join(found or open_names)}` is for the "
            "frames' lengths; name that parameter `lengths`, and give any other a default that is "
            "not None or a name that does not speak of lengths"
        )
    if not found:
        return 1 if rest[0].kind is rest[0].VAR_POSITIONAL else None
    return 1 if rest[0].name == found[0] and rest[0].kind is not rest[0].KEYWORD_ONLY else found[0]
