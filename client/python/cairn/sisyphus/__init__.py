"""An engine that runs the tasks of unchanged Sisyphus recipes on cairn's workers.

See docs/speech/sisyphus.md. It needs rwth-i6/sisyphus, which is not the package of that name on
PyPI.
"""

from ._engine import Engine

__all__ = ["Engine"]
