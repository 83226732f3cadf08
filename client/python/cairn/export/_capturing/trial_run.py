"""Calls a module before it is captured, and refuses one that remembers its calls."""

import warnings
from dataclasses import dataclass, field

import torch

from .._calling import probes, running
from .._calling.axes import Inputs
from .._errors import CaptureError, explain
from .._module_state import chance, first_call, state
from .._module_state.snapshot import Snapshot
from .._symbolic import builtins
from .._tracing import strategies


@dataclass
class TrialRun:
    scopes: list[builtins.Scope] = field(default_factory=list)  # Of the files whose code ran.
    fresh: Snapshot | None = None  # From before the first call; None if the module cannot run.
    fills_cache: bool = False  # Whether that call left something in the module.


def _keeps_nothing(mod: torch.nn.Module, example: Inputs, fresh: Snapshot) -> bool:
    """Whether a call with other values and larger sizes leaves the module as it was.

    Most modules pass this, and are then spared many further calls.
    """
    try:
        with running.restoring_buffers(mod), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about inputs that the user never gave.
            running.call_module(mod, probes.inputs_like(example, first_call.larger_sizes(example)))
            is_unchanged = fresh.is_current()
    except Exception:
        is_unchanged = False
    if not is_unchanged:
        fresh.put_back()
    return is_unchanged


def try_example(prober: probes.Prober) -> TrialRun:
    """Runs the module on the example, which also gives lazy modules their weights.

    Raises CaptureError if it fails, or if its results depend on earlier calls.
    """
    mod, example, trial = prober.module, prober.example, TrialRun()
    if example.are_fake() or not running.can_run(mod):
        return trial
    trial.fresh = fresh = Snapshot(mod)
    reached = fresh.state.holders

    def call() -> tuple[list[torch.Tensor], bool, bool]:
        try:
            with running.restoring_buffers(mod):
                with builtins.noting_scopes(trial.scopes), chance.watching_draws(reached) as watch:
                    result = running.call_module(mod, example)
                strategies.register_dataclasses(result)
                return running.flatten(result), fresh.is_current(), watch.has_drawn
        except Exception as error:
            raise CaptureError(
                f"{type(mod).__name__} fails on the example: {explain(error)}"
            ) from error

    before = fresh.state
    if any(map(torch.nn.parameter.is_lazy, [*mod.parameters(), *mod.buffers()])):
        call()
        before = state.State(mod)
    results, is_unchanged, has_drawn = call()
    prober.remember(example, results)
    trial.fills_cache = not is_unchanged
    is_stateless = is_unchanged and _keeps_nothing(mod, example, fresh)
    if not is_stateless:
        state.refuse_memory(mod, example, before, results)
        first_call.refuse_kept_inputs(mod, example, fresh)
    # Without a draw, the call that looks for one also shows whether results can be repeated.
    again = state.refuse_own_seed(mod, example)
    comparison = running.Comparison(mod)
    if is_stateless and (again is None or comparison.fault_between_calls(example, results, again)):
        state.refuse_memory(mod, example, before, results)
    if has_drawn:
        chance.refuse_draws_that_matter(mod, example, results, reached)
    return trial
