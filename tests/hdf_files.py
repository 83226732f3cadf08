"""Reads RETURNN HDF files through HDF5's own h5dump."""

import json
import subprocess

import numpy as np


def read_dataset(path, name):
    """The dataset's elements as one flat list."""
    options = ["--noindex", "--width=0", "--format=%#.9g", f"--dataset={name}"]
    dump = subprocess.check_output(["h5dump", *options, path], text=True)
    return json.loads("[" + dump.partition("DATA {")[2].rsplit("}", 3)[0] + "]")


def read_sequences(path):
    """Each sequence by its tag: its classes [frames], or its values [frames, dim]."""
    # Each sequence has a row of two lengths, of which the first is that of its inputs.
    lengths = read_dataset(path, "seqLengths")[::2]
    values = np.array(read_dataset(path, "inputs"))
    if values.dtype == float:
        values = values.reshape(sum(lengths), -1)
    parts = np.split(values, np.cumsum(lengths)[:-1])
    return dict(zip(read_dataset(path, "seqTags"), parts, strict=True))
