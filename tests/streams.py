"""Runs a streaming ONNX model chunk by chunk, as a program of its user would."""

import json

import numpy as np


def first_states(session, rows=1):
    rules = json.loads(session.get_modelmeta().custom_metadata_map["cairn_streaming"])
    states = {}
    for it in rules["states"]:
        value, axis = np.full(it["shape"], it["value"], it["dtype"]), it["batch_axis"]
        states[it["input"]] = value if axis is None else np.concatenate([value] * rows, axis)
    return states


def stream(session, items, size):
    """One utterance through a `train` job's streaming.onnx: the outputs for each chunk."""
    states, outputs = first_states(session), []
    for start in range(0, len(items), size):
        chunk = items[start : start + size]
        given = {"lengths": [len(chunk)], "last": [start + size >= len(items)]}
        given[session.get_inputs()[0].name] = chunk[None]
        output, _, *following = session.run(None, given | states)
        outputs.append(output[0])
        states = dict(zip(states, following, strict=True))
    return outputs
