"""The public names of the Python package: where they are defined, and that each is described."""

import importlib
import inspect
import linecache

import cairn
import pytest

# As the first release had them. Classes are also pickled under these modules.
HOMES = {
    "cairn": {
        "_checkpoints": "Checkpoint PtCheckpoint ReturnnModel",
        "_client": "Client",
        "_errors": "Error JobsFailed Unavailable UsageError",
        "_experiment": "Experiment Winner",
        "_function": "Call Function function",
        "_graph": "File Input Job Needs Options Parts Value",
        "_replies": "Attempt Curve JobInfo JobStatus Output Plot Progress Status Table",
        "_settings": "setting",
    },
    "cairn.export": {
        "_builder": "GraphBuilder",
        "_dispatcher": "Dispatcher",
        "_errors": "CaptureError ExportError UnsupportedOperatorError VerificationError",
        "_model_options": "FunctionOptions OptimizationOptions",
        "_options": "ExportOptions",
        "_parameters": "match_input_parameters",
        "_rewrite": "apply_decompositions insert_contiguous_between_transpose_and_view",
        "_to_onnx": "supported_operators to_onnx",
    },
    "cairn.ops": {
        "_automata": """ctc_loss ctc_loss_viterbi fast_baum_welch fast_baum_welch_staircase
            fast_viterbi get_ctc_fsa_fast_bw make_fast_baum_welch_op tf_fast_bw_fsa_staircase""",
        "_block_sparse": """BlockSparseMatrix block_sparse_matmul have_blocksparse_requirements
            init_blocksparse""",
        "_cells": """LSTMStateTuple NativeLstm2 NativeLstmCell NativeLstmLowMemCell RecSeqCellOp
            TwoDNativeLstmCell""",
        "_chunks": "chunk unchunk",
        "_description": "OpDescription",
        "_dump": "load_dump_file write_dump_file",
        "_edit_distance": """edit_distance edit_distance_via_next_edit_distance_row
            next_edit_distance_reduce next_edit_distance_row optimal_completion_edit_distance
            optimal_completion_edit_distance_per_successor
            optimal_completion_edit_distance_per_successor_via_next_edit_distance""",
        "_layer": "LSTM",
        "_lstm": "lstm lstm2 lstm_2d lstm_low_mem make_lstm_op",
        "_maker": "OpMaker demo make_op",
        "_named_automata": "Automaton OpenFstAutomata fast_baum_welch_by_sprint_automata",
    },
}


def test_the_module_that_defines_a_name_counts_in_a_notebooks_job(monkeypatch):
    """This is why the next test pins them."""
    cell = "def check():\n    raise UsageError\n"
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, cell.splitlines(True), "<cell>"))
    notebook = {"__name__": "__main__", "UsageError": cairn.UsageError}
    exec(compile(cell, "<cell>", "exec"), notebook)
    _, params = cairn.function(notebook["check"])()._job({})
    assert params["source"] == ["from cairn._errors import UsageError as UsageError\n", cell]


@pytest.mark.parametrize("package", HOMES)
def test_released_names_stay_in_their_modules(package):
    wanted = {
        name: f"{package}.{home}"
        for home, names in HOMES[package].items()
        for name in names.split()
    }
    found = vars(importlib.import_module(package))
    assert {name: found[name].__module__ for name in wanted} == wanted


def undescribed(name, value):
    # A dataclass or a named tuple without a docstring gets its signature for one.
    if not value.__doc__ or value.__doc__.startswith(f"{name}("):
        yield name
    for member, it in vars(value).items() if inspect.isclass(value) else ():
        is_method = inspect.isfunction(it) or isinstance(it, property | classmethod | staticmethod)
        if is_method and not member.startswith("_") and not it.__doc__:
            yield f"{name}.{member}"


@pytest.mark.parametrize("package", [*HOMES, "cairn.job"])
def test_each_has_a_docstring_for_the_manual(package):
    module = importlib.import_module(package)
    assert [it for name in module.__all__ for it in undescribed(name, getattr(module, name))] == []
