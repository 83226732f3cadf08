"""Reads a recipe for the command line (client/experiment/python_recipe.cc).

Its arguments are the recipe and its overrides. It answers on a descriptor of its own, with a piece
of the graph on each line, or with a message and the exit status of a mistake.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from types import ModuleType

from . import _experiment, _settings
from ._errors import Error, UsageError, suggest
from ._traceback import describe, print_traceback

_ANSWER = 3
_MISTAKE = 2


def _execute(path: str) -> None:
    # Not __main__, so that the same file can also run itself.
    module = sys.modules["cairn_recipe"] = ModuleType("cairn_recipe")
    module.__file__ = os.path.abspath(path)
    sys.path.insert(0, os.path.dirname(module.__file__))
    sys.argv[:] = [path]
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))


def _read(path: str, overrides: list[str]) -> _experiment.Experiment:
    for override in overrides:
        name, has_value, value = override.partition("=")
        if not has_value:
            raise UsageError(f"--set {override}: write it as NAME=VALUE")
        _settings.given[name] = value
    made = _experiment.collected = []
    _execute(path)
    for name in sorted(_settings.given.keys() - _settings.declared):
        advice = suggest(name, _settings.declared)
        raise UsageError(f'--set {name}: {path} has no cairn.setting("{name}", ...); {advice}')
    if len(made) > 1:  # Another recipe that it imports may have one of its own.
        made = [experiment for experiment in made if experiment._place.file == path] or made
    if len(made) == 1:
        return made[0]
    if not made:
        raise UsageError(
            f'{path} makes no cairn.Experiment; make one outside of `if __name__ == "__main__":`'
        )
    places = ", ".join(f"{one._place.file}:{one._place.line}" for one in made)
    raise UsageError(f"{path} makes {len(made)} experiments ({places}); a recipe makes one")


def main() -> int:
    os.set_inheritable(_ANSWER, False)
    with open(_ANSWER, "w", encoding="utf-8", errors="replace") as answer:
        try:
            experiment = _read(sys.argv[1], sys.argv[2:])
        except (Exception, SystemExit) as error:
            if not isinstance(error, Error | SystemExit):
                print_traceback(error)
            answer.write(describe(error))
            return _MISTAKE
        answer.writelines(json.dumps(piece) + "\n" for piece in experiment._pieces())
    return 0


if __name__ == "__main__":
    sys.exit(main())
