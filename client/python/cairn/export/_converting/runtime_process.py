"""Runs ONNX Runtime in a process of its own, since some of its kernels crash on empty tensors.

That process runs this file, which therefore imports nothing of cairn or PyTorch. It is kept for the
next export, because it takes longer to start than a small model does to export.
"""

import atexit
import contextlib
import ctypes
import functools
import os
import pickle
import resource
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy
import onnxruntime

_ONLY_FATAL_LOGS = 4
_BFLOAT16, _BFLOAT16_NUMBER = "tensor(bfloat16)", 16
_PROGRAM = """import runpy, sys
sys.path[:] = sys.argv[2:]
runpy.run_path(sys.argv[1], run_name="__main__")"""


def open_session(source: bytes | str, threads: int) -> Any:
    """A model in one file is loaded from memory, where ONNX Runtime is the stricter."""
    if isinstance(source, str) and not any(Path(source).parent.glob("*.data")):
        source = Path(source).read_bytes()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ONLY_FATAL_LOGS
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def run(session: Any, feeds: dict[str, Any]) -> list[Any]:
    """NumPy has no bfloat16, so such tensors come and go as their bits, in uint16."""
    declared = [*session.get_inputs(), *session.get_outputs()]
    if all(it.type != _BFLOAT16 for it in declared):
        return list(session.run(None, feeds))
    wrap = onnxruntime.OrtValue
    values = {
        name: wrap.ortvalue_from_numpy_with_onnx_type(it, _BFLOAT16_NUMBER)
        if it.dtype == numpy.uint16
        else wrap.ortvalue_from_numpy(it)
        for name, it in feeds.items()
    }
    outputs = session.run_with_ort_values(None, values)
    return [_bits(it) if it.data_type() == _BFLOAT16 else it.numpy() for it in outputs]


def _bits(value: Any) -> Any:
    bits = numpy.empty(value.shape(), numpy.uint16)
    if bits.size:
        ctypes.memmove(bits.ctypes.data, value.data_ptr(), bits.nbytes)
    return bits


class RuntimeProcess:
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._loaded: bytes | str | None = None
        self._inputs: list[str] = []
        atexit.register(self._end)

    def load(self, source: bytes | str, threads: int = 1) -> list[str]:
        """Gives the names of the inputs. Raises ChildProcessError."""
        if self._child is None or self._child.poll() is not None:
            self._start()
        if source is not self._loaded:
            try:
                answer = self._ask((source, threads))
            except (EOFError, OSError):
                answer = f"it ends the process of {sys.executable} that loads it"
            if isinstance(answer, str):
                self._loaded = None
                raise ChildProcessError(answer)
            self._loaded, self._inputs = source, answer
        return self._inputs

    def run(self, source: bytes | str, feeds: dict[str, Any]) -> list[Any]:
        """Raises RuntimeError if the model fails on these inputs, or ends the process."""
        self.load(source)
        try:
            answer: list[Any] | str = self._ask(feeds)
        except (EOFError, OSError):
            answer = "ONNX Runtime crashes"
        if isinstance(answer, str):
            raise RuntimeError(answer)
        return answer

    def unload(self) -> None:
        if self._loaded is not None:
            self._loaded = None
            with contextlib.suppress(EOFError, OSError):
                self._ask(None)

    def _start(self) -> None:
        self._end()
        self._child = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, __file__, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def _ask(self, request: Any) -> Any:
        assert self._child and self._child.stdin and self._child.stdout
        try:
            pickle.dump(request, self._child.stdin, pickle.HIGHEST_PROTOCOL)
            self._child.stdin.flush()
            return pickle.load(self._child.stdout)
        except BaseException:  # Also an interrupt, after which the answers would be one behind.
            self._end()
            raise

    def _end(self) -> None:
        child, self._child, self._loaded = self._child, None, None
        if child is not None:
            with contextlib.suppress(OSError), child:
                child.kill()


@functools.cache
def _of_process(pid: int) -> RuntimeProcess:
    return RuntimeProcess()


def shared() -> RuntimeProcess:
    """A forked program gets one of its own."""
    return _of_process(os.getpid())


def _serve() -> None:
    """A request is a model and its threads, None to let go of it, or inputs. A text is an error."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    session: Any = None
    while True:
        try:
            request = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        answer: Any = None
        try:
            if isinstance(request, dict):
                answer = run(session, request)
            else:
                session = None
                if request is not None:
                    session = open_session(*request)
                    answer = [it.name for it in session.get_inputs()]
        except Exception as error:
            answer = str(error)
        pickle.dump(answer, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
