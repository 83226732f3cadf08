"""The options that say how a module is traced, and what is then done to its graph."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph
from typing_extensions import Self

from .. import _rewrite
from .._calling import running
from .._calling.axes import Inputs
from .._errors import CaptureError
from .._pytorch import rnn

_TABLES: dict[str, dict[str, Any]] = {
    "": {},
    "-dec": {"decomposition_table": "default"},
    "-decall": {"decomposition_table": "all"},
}
_WAYS: dict[str, dict[str, Any]] = {
    "strict": {"strict": True},
    "nostrict": {"strict": False},
    "jit": {"jit": True},
    "fallback": {"fallback": True},
}
_STRATEGIES: dict[str, dict[str, Any]] = {
    "none": {},
    "tracing": {"tracing": True},
    "fake": {"fake": True},
    "dec": _TABLES["-dec"],
    "decall": _TABLES["-decall"],
} | {way + end: _WAYS[way] | _TABLES[end] for way in _WAYS for end in _TABLES}
_VALIDATION_TOLERANCE = 1e-5
_MOST_BRANCHES = 256


@dataclasses.dataclass(repr=False)
class TracingOptions:
    """The fields of `ExportOptions`, and those of its methods that a tracer calls."""

    strict: bool = False
    tracing: bool = False
    jit: bool = False
    decomposition_table: str | _rewrite.Table | None = None
    strategy: str | None = None
    dynamo: bool = False
    aten_as_function: bool | set[Any] | None = None
    remove_inplace: bool = True
    allow_untyped_output: bool = False
    save_ep: tuple[str, int] | str | bool | None = None
    validate_ep: float | bool = False
    backed_size_oblivious: bool | str = "auto"
    prefer_deferred_runtime_asserts_over_guards: bool = True
    fake: bool = False
    tracing_module_leaves: dict[type, Callable[[torch.nn.Module, str], bool]] | None = None
    fallback: bool = False
    max_branches: int = 16

    def __post_init__(self) -> None:
        if self.strategy is not None and self.strategy not in _STRATEGIES:
            raise ValueError(
                f"there is no strategy '{self.strategy}'; choose from {', '.join(_STRATEGIES)}"
            )
        vars(self).update(_STRATEGIES[self.strategy or "none"])
        if self.decomposition_table == "none":
            self.decomposition_table = None
        table = self.decomposition_table
        if not hasattr(table, "items") and table not in (None, "default", "all"):
            raise ValueError(f"decomposition_table is 'default', 'all' or a dict, not {table!r}")
        ways = [way for way in ("dynamo", "jit", "tracing") if getattr(self, way)]
        if len(ways) > 1:
            raise ValueError(f"{' and '.join(ways)} exclude each other; choose one")
        if self.tracing_module_leaves and not self.tracing:
            raise ValueError("tracing_module_leaves needs tracing=True")
        if self.backed_size_oblivious not in (True, False, "auto"):
            raise ValueError("backed_size_oblivious is True, False or 'auto'")
        if type(self.max_branches) is not int or not 1 <= self.max_branches <= _MOST_BRANCHES:
            raise ValueError(
                f"max_branches must be from 1 to {_MOST_BRANCHES}, not {self.max_branches!r}"
            )

    def __repr__(self) -> str:
        changed = (
            f"{field.name}={getattr(self, field.name)!r}"
            for field in dataclasses.fields(self)
            if getattr(self, field.name) != field.default
        )
        return f"ExportOptions({', '.join(changed)})"

    def clone(self, **kwargs: Any) -> Self:
        """A copy with some options changed. A change wins over the strategy that was given."""
        if kwargs.keys() & _STRATEGIES[self.strategy or "none"].keys():
            kwargs.setdefault("strategy", None)
        return dataclasses.replace(self, **kwargs)

    def get_decomposition_table(self) -> _rewrite.Table | None:
        """The table as a dict. It is None for no table, and for "all", which is PyTorch's own."""
        if self.decomposition_table == "default":
            return _rewrite.default_table()
        return None if isinstance(self.decomposition_table, str) else self.decomposition_table

    def get_fallback_options(self, kind: str | None = None) -> list[Self]:
        """The options that are tried in turn. `kind` is fallback, strict, nostrict or jit."""
        way, dash, end = (kind or "fallback").partition("-")
        if way not in _WAYS or dash + end not in _TABLES:
            raise ValueError(f"there is no fallback of the kind '{kind}'; use one of {list(_WAYS)}")
        chosen = _TABLES[dash + end].get("decomposition_table", self.decomposition_table)
        other = "default" if chosen is None else None
        orders = {
            "strict": [("strict", chosen), ("", chosen)],
            "nostrict": [("", chosen), ("strict", chosen)],
            "jit": [("strict", chosen), ("jit", chosen)],
            "fallback": [
                *((flag, table) for table in (chosen, other) for flag in ("strict", "")),
                ("dynamo", chosen),
                ("dynamo", other),
                ("jit", chosen),
            ],
        }
        flags = ("strict", "dynamo", "jit", "tracing", "fallback")
        return [
            self.clone(
                **{name: name == flag for name in flags},
                decomposition_table=table,
                strategy=None,
                tracing_module_leaves=None,
            )
            for flag, table in orders[way]
        ]

    def need_run_decompositions(self, exported_program: ExportedProgram) -> tuple[bool, bool]:
        """Whether it takes decompositions to reach functional Core ATen, and the full table.

        A recurrent layer takes both, though cairn's converter prefers it whole.
        """
        nodes = _rewrite.calls(exported_program.graph_module)
        recurrent = any(node.target in rnn.WHOLE for node in nodes)
        return recurrent or any(map(_rewrite.writes, nodes)), recurrent

    def remove_inplace_nodes(
        self, graph: Graph, exported_program: ExportedProgram | None = None, verbose: int = 0
    ) -> int:
        """Replaces in-place calls by ordinary ones. Returns how many, or -1 if some remain."""
        removed = _rewrite.remove_inplace_nodes(graph)
        if exported_program is not None:
            exported_program.graph_module.recompile()
        if verbose:
            remaining = [node.name for node in graph.nodes if _rewrite.writes(node)]
            print(f"in-place calls: {remaining} remain" if remaining else f"{removed} replaced")
        return removed

    def post_process_exported_program(
        self,
        exported_program: ExportedProgram,
        verbose: int = 0,
        print_exported_program: bool = False,
    ) -> ExportedProgram:
        """Applies the decomposition table, then removes in-place calls."""
        program, table = exported_program, self.decomposition_table
        if table is None and self.remove_inplace:
            self.remove_inplace_nodes(program.graph, program, verbose)
            table = {} if any(map(_rewrite.writes, _rewrite.calls(program.graph_module))) else None
        if table is not None:
            _rewrite.insert_contiguous_between_transpose_and_view(program)
            program = _rewrite.apply_decompositions(program, table, self.backed_size_oblivious)
        if print_exported_program:
            print(program)
        return program

    def validate_exported_program(
        self,
        model: Any,
        exported_program: ExportedProgram,
        args: tuple[Any, ...] | None,
        kwargs: dict[str, Any] | None,
        verbose: int = 0,
    ) -> None:
        """Raises CaptureError unless the module and the program agree, within `validate_ep`."""
        inputs = Inputs.of(model, args, kwargs, None)
        given = self.validate_ep
        comparison = running.Comparison(
            model, _VALIDATION_TOLERANCE if isinstance(given, bool) else given
        )
        expected = running.run_module(model, inputs)
        module = exported_program.module(check_guards=False)

        def run() -> list[torch.Tensor]:
            given = inputs.copy().flat() if self.jit or self.tracing else inputs.copy()
            args, kwargs = given.arguments()
            with torch.no_grad(), running.seeded(0), running.restoring_buffers(model):
                return running.flatten(module(*args, **kwargs))

        if fault := comparison.fault(inputs, expected, run(), running.with_fixed_draws(run)):
            raise CaptureError(f"validate_ep: the captured program's {fault}")
        if verbose:
            print(f"the captured program differs by {comparison.largest_difference:.3g} at most")
