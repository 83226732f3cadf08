"""Options for what happens to the ONNX graph after conversion."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass
class OptimizationOptions:
    """Chooses the passes that simplify the ONNX graph.

    `patterns` is "default" for all, None for none, or names (a list, or a text with commas).
    `remove_duplicates` merges equal initializers and equal nodes. The passes repeat until nothing
    changes, or `max_iter` times if that is not negative. `verbose` prints what each did.
    """

    remove_unused: bool = True
    constant_folding: bool = True
    remove_identity: bool = True
    remove_duplicates: bool = True
    patterns: str | Sequence[str] | None = "default"
    max_iter: int = -1
    verbose: int = 0

    def pattern_names(self) -> list[str] | None:
        """The chosen patterns as a list, or None for all."""
        if isinstance(self.patterns, str):
            names = [name.strip() for name in self.patterns.split(",") if name.strip()]
        else:
            names = list(self.patterns or ())
        return None if names == ["default"] else names


@dataclass
class FunctionOptions:
    """How functions are made: those for submodules and, given a `name`, one for the whole module.

    With `move_initializer_to_constant`, weights of fewer than `external_threshold` bytes are
    embedded in their function. Other weights are its last inputs. The whole module's function
    embeds every weight unless `return_initializer` is set; then the result is a dict of `proto`,
    `functions`, `initializers_name` and `initializers_dict`.

    `merge_allowed` lets equal functions of one name become one, `rename_allowed` lets different
    ones be numbered, and `inline` expands the functions that would be called.
    """

    export_as_function: bool = False
    name: str = ""
    domain: str = ""
    external_threshold: int = 2**25
    move_initializer_to_constant: bool = False
    return_initializer: bool = False
    inline: bool = False
    merge_allowed: bool = True
    rename_allowed: bool = True

    def __post_init__(self) -> None:
        self.export_as_function = self.export_as_function or bool(self.name)
