"""cairn's Python package. docs/writing/python.md is its manual.

Building a graph and running inside a job need only the standard library; gRPC is loaded by the
first call to a server. `cairn.ops`, `cairn.export` and `cairn.sisyphus` are imported by name.

A public name stays in the module that defines it. A notebook's `@cairn.function` that uses the name
imports it from there, and that import counts in its jobs' ids.
"""

from . import job, kinds, params
from ._checkpoints import Checkpoint, PtCheckpoint, ReturnnModel
from ._client import Client
from ._costs import Cost, DeviceTime, UsageReport
from ._errors import Error, JobsFailed, Unavailable, UsageError
from ._experiment import Experiment, Winner
from ._function import Call, Function, function
from ._graph import Environment, File, Input, Job, Needs, Options, Parts, Value
from ._replies import (
    Attempt,
    Curve,
    JobInfo,
    JobStatus,
    Output,
    Plot,
    Progress,
    Python,
    Software,
    Status,
    Table,
    Usage,
)
from ._settings import setting
from ._step import Batch, Loss

__all__ = [
    "Attempt",
    "Batch",
    "Call",
    "Checkpoint",
    "Client",
    "Cost",
    "Curve",
    "DeviceTime",
    "Environment",
    "Error",
    "Experiment",
    "File",
    "Function",
    "Input",
    "Job",
    "JobInfo",
    "JobStatus",
    "JobsFailed",
    "Loss",
    "Needs",
    "Options",
    "Output",
    "Parts",
    "Plot",
    "Progress",
    "PtCheckpoint",
    "Python",
    "ReturnnModel",
    "Software",
    "Status",
    "Table",
    "Unavailable",
    "Usage",
    "UsageError",
    "UsageReport",
    "Value",
    "Winner",
    "function",
    "job",
    "kinds",
    "params",
    "setting",
]
