"""to_onnx: capture, convert, check, write."""

import contextlib
import gc
import math
import os
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx.model_container import ModelContainer, make_large_model

from . import _dispatcher
from ._builder import GraphBuilder, to_array
from ._calling.axes import Sizes
from ._capturing.branches import BranchSearch
from ._capturing.capture import Capturer
from ._capturing.captured import Captured
from ._converting import conversion, padded_frames
from ._converting.small_weights import SmallWeights
from ._converting.verify import AvoidableError, verify_model
from ._dispatcher import Dispatcher
from ._errors import ExportError, VerificationError
from ._model_options import FunctionOptions, OptimizationOptions
from ._native import native
from ._options import ExportOptions

_EVERYTHING = 2**62
_LARGE_WEIGHT = 1 << 16  # Bytes.
_MANY_ELEMENTS = 1 << 22
_LARGEST_MESSAGE = 15 << 27
_FUNCTION_DOMAIN = "modules"


def supported_operators() -> list[str]:
    """The operators with a built-in converter. PyTorch decomposes others into these if it can."""
    return sorted(native.OPERATORS)


@contextlib.contextmanager
def _sparing_old_objects() -> Iterator[None]:
    """Hides existing objects from the garbage collector.

    Capture makes so many new ones that Python would otherwise go through all again and again.
    """
    is_ours = gc.get_freeze_count() == 0
    if is_ours:
        gc.freeze()
    try:
        yield
    finally:
        if is_ours:
            gc.unfreeze()


@_sparing_old_objects()
def to_onnx(
    mod: torch.nn.Module,
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    target_opset: int | Mapping[str, int] | None = None,
    as_function: bool = False,
    options: OptimizationOptions | None = None,
    verbose: int = 0,
    return_builder: bool = False,
    raise_list: Iterable[str] | None = None,
    dynamic_shapes: Any = None,
    optimize: bool = True,
    dispatcher: Dispatcher | None = None,
    large_model: bool = False,
    external_threshold: int = 1024,
    export_options: str | ExportOptions | None = None,
    return_optimize_report: bool = False,
    filename: str | os.PathLike[str] | None = None,
    inline: bool = False,
    export_modules_as_functions: bool | Iterable[type] = False,
    function_options: FunctionOptions | None = None,
    *,
    output_names: Sequence[str] | None = None,
    verify: bool | float = True,
    weights: str | torch.dtype | None = None,
    keep_weights: Iterable[str] | None = None,
    weights_tolerance: float | None = None,
) -> Any:
    """Exports a module to ONNX. docs/export/export.md describes the parameters.

    Returns the model, followed in a tuple by the builder and the report if they are asked for. The
    model is a ModelProto, or a ModelContainer with `large_model`, or a FunctionProto with
    `as_function`. Unless `verify` is False it has been run against `mod`, at the example and at
    other sizes; a number is the largest difference allowed. Raises ExportError.
    """
    verbose = max(verbose, _from_environment("ONNXVERBOSE"))
    options = options or OptimizationOptions()
    functions = function_options or FunctionOptions()
    functions = replace(functions, export_as_function=as_function or functions.export_as_function)
    _check_combination(functions, large_model, filename)
    small = SmallWeights(mod, weights, keep_weights, weights_tolerance)
    inline = inline or functions.inline
    modules = conversion.module_functions(mod, export_modules_as_functions)
    settings = {
        **conversion.opset_settings(target_opset),
        **conversion.pass_settings(options),
        **conversion.function_settings(functions),
        "input_names": _names("input_names", input_names),
        "output_names": _names("output_names", output_names),
        "stop_at": set(_names("raise_list", raise_list)),
        "optimize": bool(optimize),
        "module_functions": set() if inline else modules,
    }
    if dispatcher is not None:
        _dispatcher.warn_of_unknown_keys(dispatcher)

    def converted(captured: Captured) -> Any:
        shown = conversion.progress(verbose, _from_environment("ONNX_BUILDER_PROGRESS") > 0)
        chosen = set() if inline else conversion.operator_functions(captured)
        return conversion.convert(
            captured, dispatcher, shown, operator_functions=chosen, **settings
        )

    def model_of(exported: Any) -> Any:
        if functions.export_as_function:
            return _function(exported, functions, type(mod).__name__)
        return _container(exported, threshold) if large_model else _proto(exported)

    try:
        start = time.perf_counter()
        kept = _dispatcher.module_classes(dispatcher) if dispatcher else ()
        capturer = Capturer(
            mod,
            args,
            kwargs,
            dynamic_shapes,
            export_options,
            keep_modules=kept,
            verbose=verbose,
            for_onnx=True,
        )
        captured, exported = conversion.convert_or_decompose(capturer.first, converted, dispatcher)
        padded_frames.refuse_their_use(mod, captured.example)
        branch_at = partial(_branch_at, capturer, captured, dispatcher, settings["opset"])
        search = BranchSearch(captured, branch_at) if capturer.can_branch else None
        if search:
            search.run()
            exported = converted(captured) if captured.others else exported
        _print_capture(captured, verbose)
        threshold = external_threshold if large_model else None
        while True:
            built = time.perf_counter()
            report = exported.report
            model = model_of(exported)
            written = time.perf_counter()
            try:
                report["verification"] = _check_and_save(
                    captured, exported, model, verify, None if small.type else filename, threshold
                )
                break
            except AvoidableError as error:
                captured.give_up(error.sizes, error.origin)
                if captured.branch_for(captured.example.sizes()) is None:
                    raise
                if search:
                    search.run()
                exported = converted(captured)
        if small.type:
            report["weights"] = small.shrink(captured, exported)
            model = model_of(exported)
            check = partial(small.check, captured, report["verification"])
            errors = _check_and_save(captured, exported, model, check, filename, threshold)
            report["weights"].update(errors or {})
    except native.Refusal as refusal:
        # The file that it names is a temporary one.
        raise ExportError(
            re.sub(r"^(cannot read the captured program) \S+:", r"\1:", refusal.args[0])
        ) from None
    report["branches"] = len(captured.branches)
    report["time_export_graph_module"] = capturer.seconds
    report["time_export_builder_process"] = built - start - capturer.seconds
    report["time_export_to_onnx"] = written - built
    report["time_verify"] = time.perf_counter() - written
    if report["dropped_updates"]:
        warnings.warn(
            f"the module writes to {', '.join(report['dropped_updates'])}. An ONNX model has no "
            "state, so each run starts from the exported values; pass state in and out instead",
            stacklevel=3,
        )
    _print_report(report, verbose, options.verbose)
    builder = [GraphBuilder(exported.builder, exported)] if return_builder else []
    results = (model, *builder, *([report] if return_optimize_report else []))
    return results if len(results) > 1 else model


def _branch_at(
    capturer: Capturer, first: Captured, dispatcher: Dispatcher | None, opset: int, sizes: Sizes
) -> Captured:
    """Captures a branch for these sizes.

    It is converted alone first, so that an operator without a converter costs only this branch, and
    not the whole export.
    """
    convert = partial(conversion.convert, dispatcher=dispatcher, optimize=False, opset=opset)
    capture = partial(capturer.other, first, sizes)
    return conversion.convert_or_decompose(capture, convert, dispatcher)[0]


def _print_capture(captured: Captured, verbose: int) -> None:
    for number, branch in enumerate(captured.branches, start=1):
        if _from_environment("PRINT_GRAPH_MODULE"):
            print(branch.program)
        subject = f"branch {number}" if captured.others else "the model"
        for guard in branch.guards.needed if verbose else ():
            print(f"{subject} will require {guard.describe(branch.traced)}")


def _from_environment(name: str) -> int:
    text = os.environ.get(name, "").strip().lower()
    return int(text) if text.isdecimal() else int(text in ("true", "yes", "on"))


def _names(parameter: str, names: Iterable[str] | None) -> list[str]:
    listed = list(names or ())
    if isinstance(names, str) or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{parameter} must be a list of names, not {names!r}")
    return listed


def _check_combination(functions: FunctionOptions, large_model: bool, filename: Any) -> None:
    if functions.export_as_function and large_model:
        raise ValueError(
            "a function has no external data, so large_model cannot be set; keep its weights "
            "outside with FunctionOptions(return_initializer=True)"
        )
    if not functions.export_as_function and (functions.return_initializer or functions.domain):
        raise ValueError("FunctionOptions needs a name for its domain or return_initializer")
    if filename is not None and not Path(filename).parent.is_dir():
        raise FileNotFoundError(f"cannot write {filename}, since its folder does not exist")
    if filename is not None and Path(filename).is_dir():
        raise IsADirectoryError(f"cannot write {filename}, since it is a folder")


def _proto(exported: Any) -> onnx.ModelProto:
    """The model. Large weights are put in one by one, which saves two copies of them all."""
    serialized, tensors = exported.serialize(_LARGE_WEIGHT)
    weights = {name: data for name, _, _, data in tensors}
    if len(serialized) + sum(map(len, weights.values())) > _LARGEST_MESSAGE:
        serialized, weights = exported.serialize(None)[0], {}  # It may refuse, and says why.
    model = onnx.ModelProto.FromString(serialized)
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
            tensor.raw_data = weights[tensor.name]
    return model


def _container(exported: Any, threshold: int | None) -> ModelContainer:
    serialized, tensors = exported.serialize(threshold)
    proto = onnx.ModelProto.FromString(serialized)
    container = make_large_model(proto.graph, {f"#{it[0]}": to_array(*it[1:]) for it in tensors})
    container.model_proto = proto
    return container


def _function(exported: Any, options: FunctionOptions, default_name: str) -> Any:
    embed_below = conversion.function_settings(options)["embed_below"]
    if not options.return_initializer and not options.move_initializer_to_constant:
        embed_below = _EVERYTHING
    name, domain = options.name or default_name, options.domain or _FUNCTION_DOMAIN
    serialized, tensors = exported.as_function(domain, name, embed_below)
    *called, proto = onnx.ModelProto.FromString(serialized).functions
    if options.return_initializer:
        weights = {it[0]: to_array(*it[1:]) for it in tensors}
        return {
            "proto": proto,
            "functions": called,
            "initializers_name": list(weights),
            "initializers_dict": weights,
        }
    if tensors or called:
        needs = [it[0] for it in tensors] + [it.name for it in called]
        raise ExportError(
            f"the function cannot stand alone, since it needs {', '.join(needs)}; get them too "
            "with FunctionOptions(return_initializer=True)"
        )
    return proto


def _is_large_and_flat(model: Any) -> bool:
    """Whether the model has many weights and no subgraph.

    Such a model is checked with its weights in a file apart, which ONNX Runtime then need not copy.
    Others are loaded from memory, where it treats subgraphs differently.
    """
    if not isinstance(model, onnx.ModelProto) or model.functions:
        return False
    has_subgraph = any(it.HasField("g") for node in model.graph.node for it in node.attribute)
    elements = sum(math.prod(it.dims) for it in model.graph.initializer)
    return not has_subgraph and elements > _MANY_ELEMENTS


def _check_and_save(
    captured: Captured,
    exported: Any,
    model: Any,
    verify: bool | float | Callable[[Any], dict[str, Any] | None],
    filename: str | os.PathLike[str] | None,
    threshold: int | None,
) -> dict[str, Any] | None:
    """Verifies the model and then writes it. One that fails leaves `filename` as it was."""

    def check(it: Any) -> dict[str, Any] | None:
        if verify is False:
            return None
        if callable(verify):
            return verify(it)
        try:
            return verify_model(captured, it, None if verify is True else float(verify))
        except VerificationError as error:
            # Only a user's converter makes a node that ONNX Runtime has never heard of.
            if not (
                foreign := re.search(r"(\S+)\(-?\d+\) is not a registered function", str(error))
            ):
                raise
        warnings.warn(f"the model was not run, since ONNX Runtime lacks {foreign[1]}", stacklevel=5)
        return None

    if filename is None and verify is False:
        return None
    target = Path(filename or "model.onnx")
    with tempfile.TemporaryDirectory(
        prefix=".cairn-export-", dir=target.parent if filename else None
    ) as folder:
        path = Path(folder, target.name)
        is_mapped = filename is None and threshold is None and _is_large_and_flat(model)
        exported.save(bytes(path), _LARGE_WEIGHT if is_mapped else threshold)
        report = check(path)
        if filename is None:
            return report
        function = model["proto"] if isinstance(model, dict) else model
        if isinstance(function, onnx.FunctionProto):
            path.write_bytes(function.SerializeToString())
        elif (data := Path(f"{path}.data")).exists():
            data.replace(f"{target}.data")
        path.replace(target)
    programs = [it.program for it in captured.branches]
    for suffix, parts in ((".txt.ep", programs), (".txt.graph", [it.graph for it in programs])):
        target.with_suffix(suffix).write_text("\n".join(map(str, parts)), encoding="utf-8")
    return report


def _print_report(report: dict[str, Any], verbose: int, passes_verbose: int) -> None:
    for record in report["optimization"] if verbose or passes_verbose else ():
        if record["instances"]:
            print(
                "[to_onnx] {pattern}: {instances} found, {added} nodes added and {removed} "
                "removed".format(**record)
            )
    if verbose:
        print(
            f"[to_onnx] {sum(report['aten'].values())} operators became {report['nodes']} nodes; "
            f"capture took {report['time_export_graph_module']:.2f} s and conversion "
            f"{report['time_export_builder_process'] + report['time_export_to_onnx']:.2f} s"
        )
    if verbose and (checked := report["verification"]):
        print(
            f"[to_onnx] checked at {len(checked['sizes'])} sizes; the largest difference is "
            f"{checked['largest_difference']}"
        )
