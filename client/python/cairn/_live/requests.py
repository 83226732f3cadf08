"""The operator through which the trainer's C++ asks for anything in Python."""

import json
import traceback
from typing import Any

import torch
from torch import Tensor

from .._users_code.errors import UserError, describe
from .module import LiveModule, Reply, Request
from .optimizer import UsersOptimizer

_library = torch.library.Library("cairn_python", "DEF")  # type: ignore[no-untyped-call]
_objects: list[Any] = []
_CLASSES = {"module": LiveModule, "optimizer": UsersOptimizer}


def _answer(request: Request, tensors: list[Tensor]) -> Reply:
    if "new" in request:
        _objects.append(_CLASSES[request["new"]](request["with"], tensors))
        return len(_objects) - 1, []
    reply: Reply = getattr(_objects[request["object"]], request["method"])(request["with"], tensors)
    return reply


def _call(request: str, tensors: list[Tensor]) -> tuple[str, list[Tensor]]:
    try:
        result, outputs = _answer(json.loads(request), tensors)
    except torch.OutOfMemoryError as error:
        return json.dumps({"error": describe(error), "out_of_memory": True}), []
    except (Exception, SystemExit) as error:
        if not isinstance(error, UserError):
            traceback.print_exc()
        return json.dumps({"error": describe(error)}), []
    return json.dumps({"result": result}), outputs


def define() -> None:
    _library.define("call(str request, Tensor[] tensors) -> (str, Tensor[])")  # type: ignore[no-untyped-call]
    # So that autograd and autocast see the user's own operations, and not this one.
    _library.impl("call", _call, "CompositeImplicitAutograd")  # type: ignore[no-untyped-call]
