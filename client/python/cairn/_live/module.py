"""A user's module and step, as the trainer's loop calls them."""

import base64
import random
import zlib
from collections.abc import Iterator
from typing import Any

import numpy
import torch
from torch import Tensor

from .._step import Batch
from .._users_code import bundle, code
from .._users_code.errors import UserError, place_of
from .._users_code.examples import call_once
from .._users_code.step import call_forward, call_step, has_gradient
from .state import State
from .weights import Weights

Request = dict[str, Any]
Reply = tuple[Any, list[Tensor]]

_graph_weights: dict[str, Tensor] = {}


class BuiltInLayers(torch.nn.Module):
    """What a step gets as its model if that is a graph."""

    def forward(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        logits, output_lengths = torch.ops.cairn_trainer.run_layers(inputs, lengths, self.training)
        return logits, output_lengths

    def named_parameters(self, *_args: Any, **_options: Any) -> Iterator[tuple[str, Any]]:
        return iter(_graph_weights.items())


class LiveModule:
    """Each public method answers one request of worker/toolkit/train/python/live_module.cc.

    `facts` are what cairn/export/_job/capture_job.py has found.
    """

    def __init__(self, facts: Request, _tensors: list[Tensor]) -> None:
        self._facts = facts
        self._mode: dict[str, bool | None] = {"training": None}
        root = bundle.unpack(facts["code"])
        code.seed_all(facts["seed"])
        self.module: torch.nn.Module = BuiltInLayers()
        if model := facts["model"]:
            self.module = code.build_module(model, facts, root)
        self._step = facts["step"] and code.find("loss.step", facts["step"], root=root)
        if facts["first_call"]:
            call_once(self.module, self._step, facts)
        self._weights = Weights(self.module)

    def list_weights(self, _request: Request, _tensors: list[Tensor]) -> Reply:
        weights = self._weights.all
        listed = [
            {"names": it.names, "trainable": it.is_trained, "is_buffer": it.is_buffer}
            for it in weights
        ]
        return {"weights": listed, "place": place_of(type(self.module))}, [
            it.tensor for it in weights
        ]

    def move_weights(self, request: Request, memory: list[Tensor]) -> Reply:
        own = len(self._weights.all)
        tensors = self._weights.move_into(memory[:own])
        _graph_weights.update(zip(request["others"], memory[own:], strict=True))
        roots = {"model": self.module, "step": self._step, "mode": self._mode}
        self._state = State(roots, self._weights.tensors(), torch.device(request["device"]))
        return None, tensors

    def seed(self, request: Request, _tensors: list[Tensor]) -> Reply:
        random.seed(request["seed"])
        numpy.random.seed(divmod(request["seed"], 2**32))
        return None, []

    def _prepare(self, training: bool) -> None:
        # Only at a change, so that a part stays in the mode that the user's code has put it in.
        if self._mode["training"] != training:
            self.module.train(training)
            self._mode["training"] = training
        self._weights.prepare()

    def _check_forward(self) -> None:
        if problem := self._facts["why_no_forward"]:
            raise UserError(f"{place_of(self.module.forward)} cannot be called: {problem}")

    def forward(self, request: Request, tensors: list[Tensor]) -> Reply:
        self._check_forward()
        self._prepare(request["training"])
        inputs, lengths = tensors[0], tensors[1].clone()
        outputs = list(call_forward(self.module, self._facts["lengths_as"], inputs, lengths))
        if not request["training"]:
            self._weights.settle()
        return None, outputs

    def step(self, request: Request, tensors: list[Tensor]) -> Reply:
        frames, lengths, labels, label_lengths = tensors
        batch = Batch(
            frames,
            lengths.clone(),
            labels.clamp_min(0),
            label_lengths.clone(),
            request["step"],
            request["epoch"],
            tuple(request["ids"]),
            request["blank"],
        )
        self._prepare(request["training"])
        losses = call_step(self._step, self.module, batch)
        if not request["training"]:
            self._weights.settle()
        numbers = []
        for loss in losses.values():
            total = loss.total if has_gradient(loss) else _on(frames.device, loss.total)
            numbers += [torch.as_tensor(total).reshape(()), _on(frames.device, loss.count)]
        scales = [[name, float(it.scale)] for name, it in losses.items()]
        return {"losses": scales}, [it.to(frames.device) for it in numbers]

    def backward(self, request: Request, tensors: list[Tensor]) -> Reply:
        if tensors[0].requires_grad:
            tensors[0].backward(retain_graph=request["retain"])  # type: ignore[no-untyped-call]
        if not request["retain"]:
            self._weights.settle()
            self._weights.refuse_new()
        return None, []

    def views(self, _request: Request, _tensors: list[Tensor]) -> Reply:
        views = self._weights.views()
        return list(views), list(views.values())

    def save_state(self, _request: Request, _tensors: list[Tensor]) -> Reply:
        text = self._state.save()
        return text and base64.b64encode(zlib.compress(text.encode(), 1)).decode(), []

    def restore_state(self, request: Request, _tensors: list[Tensor]) -> Reply:
        text = request["state"]
        self._state.restore(text and zlib.decompress(base64.b64decode(text)).decode())
        return None, []

    def capture(self, _request: Request, _tensors: list[Tensor]) -> Reply:
        # Only now, since it takes seconds to import.
        from ..export._job.training import capture_for_inference

        self._check_forward()
        archive = capture_for_inference(self.module, self._facts)
        return None, [torch.frombuffer(bytearray(archive), dtype=torch.uint8)]


def _on(device: torch.device, number: Any) -> Tensor:
    if isinstance(number, Tensor):
        return number.detach().reshape(()).double()
    return torch.full((), float(number), dtype=torch.float64, device=device)
