"""Loads the C++ converter."""

import importlib.util
import sysconfig
from pathlib import Path
from typing import Any

from .._installation import native_part


def _load() -> Any:
    name = "_cairn_export"
    path = native_part(name + sysconfig.get_config_var("EXT_SUFFIX"), Path(__file__).parent)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


native = _load()
