"""Loads the C++ converter."""

import importlib.util
from pathlib import Path
from typing import Any

from .._installation import native_part


def _load() -> Any:
    name = "_cairn_export"
    path = native_part(f"{name}.abi3.so", Path(__file__).parent)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


native = _load()
