"""The `capture` job. It makes graphs of a user's module if they would do exactly what it does.

Otherwise it tries the module out and packs its code, for the trainer to run it in Python.
"""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..._users_code import bundle, code
from ..._users_code.errors import UserError, place_of
from ..._users_code.examples import example_batch
from ..._users_code.step import call_forward, call_step, has_gradient
from .._calling.lengths import lengths_parameter
from .._errors import CaptureError
from .training import LIVE_FORMAT, SIZES, NoGraphError, capture_for_training, subsampling_of

Request = dict[str, Any]
_NO_GRADIENT = "no_grad(), detach(), item() and a new torch.tensor() all cut it off"


class StandIn(torch.nn.Linear):
    """Takes the place of built-in layers while a user's step is tried."""

    def __init__(self, request: Request) -> None:
        super().__init__(request["input_dim"], request["outputs"])

    def forward(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return super().forward(inputs.reshape(*inputs.shape[:2], -1)), lengths


def _reaches_a_weight(total: Tensor, module: torch.nn.Module) -> bool:
    module.zero_grad()
    if total.requires_grad:
        total.backward(retain_graph=True)  # type: ignore[no-untyped-call]
    return any(it.grad is not None for it in module.parameters())


def _refuse_strays(total: Tensor, module: torch.nn.Module, subject: str) -> None:
    """Refuses parameters outside the model, such as a global criterion's: none is trained."""
    own, seen, waiting = set(map(id, module.parameters())), set(), [total.grad_fn]
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        seen.add(node)
        waiting += (it for it, _ in node.next_functions)
        leaf = getattr(node, "variable", None)
        if isinstance(leaf, torch.nn.Parameter) and id(leaf) not in own:
            raise UserError(
                f"{subject} depends on a parameter of shape {list(leaf.shape)} that is not among "
                "the model's, and so would not be trained; make it a part of the model (lists "
                "need nn.ModuleList), or freeze it with requires_grad_(False)"
            )


def _try_step(module: torch.nn.Module, step: Callable[..., Any], request: Request) -> list[str]:
    """Calls the step, and gives its losses' names.

    Those with a gradient come first, and those that only dev data has come last.
    """
    losses = call_step(step, module.train(), example_batch(request))
    for name, loss in losses.items():
        subject = f"{place_of(step)}: the loss {name!r}"
        if not loss.count > 0:
            raise UserError(
                f"{subject} has a count of {float(loss.count):g}; give the number of "
                "labels, frames or sequences that it sums over, or leave it out of such a batch"
            )
        if not loss.scale:
            continue
        total = torch.as_tensor(loss.total)
        if not _reaches_a_weight(total, module):
            raise UserError(
                f"{subject} has no gradient for any weight of the model; {_NO_GRADIENT}. To only "
                "report it, give it scale=0"
            )
        _refuse_strays(total, module, subject)
    names = sorted(losses, key=lambda name: not has_gradient(losses[name]))
    if not request["has_dev"]:
        return names
    with torch.no_grad():
        on_dev = call_step(step, module.eval(), example_batch(request))
    return names + [it for it in on_dev if it not in names]


def _try_forward(module: torch.nn.Module, lengths_as: int | str | None, request: Request) -> int:
    """Calls the module, and gives the width of its output."""
    batch = example_batch(request)
    logits = call_forward(module.train(), lengths_as, batch.inputs, batch.input_lengths)[0]
    if not _reaches_a_weight(logits.sum(), module):
        raise UserError(
            f"{place_of(module.forward)}: its result has no gradient for any weight; {_NO_GRADIENT}"
        )
    _refuse_strays(logits, module, place_of(module.forward))
    return logits.shape[2]


def _which_are_lazy(module: torch.nn.Module) -> dict[str, bool]:
    weights = dict(module.named_parameters()) | dict(module.named_buffers())
    stored = module.state_dict(keep_vars=True)
    return {name: torch.nn.parameter.is_lazy(it) for name, it in weights.items() if name in stored}


def _watch_layers(module: torch.nn.Module) -> list[str]:
    """Gives a list that collects the layers with weights, in the order in which they are called."""
    called: list[str] = []
    for name, layer in module.named_modules():
        is_leaf = all(it == "parametrizations" for it, _ in layer.named_children())
        if is_leaf and not isinstance(layer, torch.jit.ScriptModule):
            layer.register_forward_pre_hook(lambda *_, name=name: called.append(name))
    return called


def _up_to_first_that_learns(module: torch.nn.Module, called: list[str]) -> list[str]:
    found = []
    for name in dict.fromkeys(called):
        layer = module.get_submodule(name)
        found += [f"{name}.{key}".lstrip(".") for key in layer.state_dict()]
        if any(it.requires_grad for it in layer.parameters()):
            break
    return found


def _prepare_live(
    module: torch.nn.Module,
    step: Callable[..., Any] | None,
    request: Request,
    reason: str,
    opened: Collection[Path],
) -> Request:
    """Gives the content of capture.json, whose `live` is for cairn._live.module.LiveModule."""
    model = request["model"]
    live: Request = {key: request[key] for key in (*SIZES, "waveform", "seed", "blank")}
    live |= {"reason": reason, "lengths_as": None, "why_no_forward": "", "losses": []}
    live["output_dim"] = request["outputs"]
    try:
        live["lengths_as"] = lengths_parameter(module.forward)
    except CaptureError as error:  # A step may call the module in any way.
        live["why_no_forward"] = str(error)
    before, called = _which_are_lazy(module), _watch_layers(module)
    if step:
        live["losses"] = _try_step(module, step, request)
    else:
        live["output_dim"] = _try_forward(module, live["lengths_as"], request)
    live["first_call"] = _which_are_lazy(module) != before
    live["examples"] = request["examples"] if live["first_call"] else []
    live["first_weights"] = _up_to_first_that_learns(module, called)
    live["frames"] = request["frames"]
    live["subsampling"] = 0 if step else subsampling_of(module.eval(), request)
    references = [(model["python"], model["folder"])] if model else []
    references += [(request["loss"]["step"], request["loss"]["folder"])] if step else []
    live["code"] = bundle.pack(references, opened)
    live["step"] = bundle.in_bundle(request["loss"]["step"]) if step else None
    live["model"] = model and {"python": bundle.in_bundle(model["python"]), "args": model["args"]}
    facts = {key: live[key] for key in (*SIZES, "model", "subsampling")}
    return facts | {"format": LIVE_FORMAT, "live": live}


def run_capture_job(request: Request, folder: Path) -> None:
    opened, model, loss = bundle.watch_reading(), request["model"], request["loss"]

    def build() -> torch.nn.Module:
        return code.build_module(model, request) if model else StandIn(request)

    step, reason = None, "its losses come from a Python step"
    if "step" in loss:
        step = code.find("loss.step", loss["step"], loss["folder"])
    else:
        try:
            return capture_for_training(build(), request, folder)
        except NoGraphError as error:
            reason = str(error)
            print(f"the module will run live in Python, not as a graph: {reason}")
    facts = _prepare_live(build(), step, request, reason, opened)
    folder.mkdir(exist_ok=True)
    for stale in folder.glob("*.pt2"):
        stale.unlink()
    (folder / "capture.json").write_text(json.dumps(facts, indent=1))
