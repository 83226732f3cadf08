"""A user's torch.optim class on the trainer's weights."""

import inspect
import io

import torch
from torch import Tensor

from .._users_code import code
from .._users_code.errors import UserError, place_of
from . import state
from .module import Reply, Request


class UsersOptimizer:
    def __init__(self, request: Request, weights: list[Tensor]) -> None:
        make = code.find("optimizer.factory", request["factory"], request["folder"])
        self._weights, self._factors = weights, []
        groups = []
        for group in request["groups"]:
            own: Request = {"params": [weights[it] for it in group["weights"]]}
            own["lr"] = request["learning_rate"] * group["learning_rate_factor"]
            if group["weight_decay"] is not None:
                own["weight_decay"] = group["weight_decay"]
            groups.append(own)
            self._factors.append(group["learning_rate_factor"])
        arguments = code.read_arguments(request["args"])
        if "lr" in arguments:
            raise UserError("optimizer.args: give the rate as `learning_rate`, not as `lr`")
        self._optimizer = make(groups, lr=request["learning_rate"], **arguments)
        if len(getattr(self._optimizer, "param_groups", ())) != len(groups):
            raise UserError(
                f"optimizer.factory: {place_of(make)} must make a torch.optim.Optimizer with the "
                "groups that it is given"
            )
        has_decay = "weight_decay" in getattr(self._optimizer, "defaults", {})
        if not has_decay and any(it["weight_decay"] is not None for it in request["groups"]):
            raise UserError(f"optimizer.groups: {place_of(make)} has no weight_decay")
        try:
            inspect.signature(self._optimizer.step).bind()
        except TypeError:
            raise UserError(
                f"optimizer.factory: the step() of {place_of(make)} needs arguments, but the "
                "trainer has no closure to give; choose one that takes each gradient once"
            ) from None
        state.saved_by_themselves.append(self._optimizer)
        self._state = state.State({"optimizer": self._optimizer}, weights, weights[0].device)

    def step(self, request: Request, gradients: list[Tensor]) -> Reply:
        for group, factor in zip(self._optimizer.param_groups, self._factors, strict=True):
            group["lr"] = request["learning_rate"] * factor
        for place, gradient in zip(request["weights"], gradients, strict=True):
            self._weights[place].grad = gradient
        self._optimizer.step()
        for weight in self._weights:
            weight.grad = None
        return None, []

    def save(self, _request: Request, _tensors: list[Tensor]) -> Reply:
        torch.save([self._optimizer.state_dict(), self._state.save()], file := io.BytesIO())
        return None, [torch.frombuffer(file.getbuffer(), dtype=torch.uint8)]

    def restore(self, _request: Request, stored: list[Tensor]) -> Reply:
        file = io.BytesIO(stored[0].cpu().numpy().tobytes())
        own, attributes = torch.load(file, map_location="cpu", weights_only=True)
        self._state.restore(attributes)
        self._optimizer.load_state_dict(own)
        return None, []
