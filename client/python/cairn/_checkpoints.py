"""Checkpoints that jobs made, under i6_core's names. They need the workspace's file system."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ._errors import UsageError
from ._graph import File, Job


def _find_index(output: Path) -> Path | None:
    """An output is either TensorFlow's prefix, or a folder with the files of one checkpoint."""
    if (beside := Path(f"{output}.index")).is_file():
        return beside
    inside = list(output.glob("*.index"))
    return inside[0] if len(inside) == 1 else None


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint of TensorFlow's: several files with one prefix. As a path, it is that prefix."""

    index_path: Path

    @staticmethod
    def of(output: File) -> Checkpoint:
        """Finds the checkpoint that a job's output stands for."""
        if (index := _find_index(output.path())) is None:
            raise UsageError(f"{output.address} is not TensorFlow's; PtCheckpoint takes PyTorch's")
        return Checkpoint(index)

    @property
    def ckpt_path(self) -> Path:
        """The prefix of its files."""
        return self.index_path.with_suffix("")

    def exists(self) -> bool:
        """Whether its index file is there."""
        return self.index_path.is_file()

    def __fspath__(self) -> str:
        return str(self.ckpt_path)


@dataclass(frozen=True)
class PtCheckpoint:
    """A checkpoint of PyTorch's, which is one file. It can be used as a path."""

    path: Path

    @staticmethod
    def of(output: File) -> PtCheckpoint:
        """Finds the checkpoint that a job's output stands for."""
        path = output.path()
        for file in (path, Path(f"{path}.pt")):
            if file.suffix == ".pt" and file.is_file():
                return PtCheckpoint(file)
        raise UsageError(f"{output.address} is not PyTorch's; Checkpoint takes TensorFlow's")

    def exists(self) -> bool:
        """Whether its file is there."""
        return self.path.is_file()

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class ReturnnModel:
    """One epoch of a RETURNN training: its checkpoint, and the config that it was trained with."""

    returnn_config_file: Path
    model: Path
    """The .pt file, or TensorFlow's .meta file."""
    epoch: int

    @staticmethod
    def of(training: Job, epoch: int) -> ReturnnModel:
        """Finds the files of that epoch. The training may still be running."""
        client = training.experiment.client
        saved = client.path(f"{training.address}.checkpoints.{epoch}")
        config = client.path(f"{training.address}.returnn_config_file", unfinished=True)
        index = _find_index(saved)
        return ReturnnModel(config, index.with_suffix(".meta") if index else saved, epoch)
