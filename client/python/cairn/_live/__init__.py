"""The Python side of a job whose module, step or optimiser is not a graph.

The trainer's loop stays in C++. Such a job starts again inside Python (host.py), and the loop calls
back through one PyTorch operator, which lets tensors and their gradients pass in both directions.
worker/toolkit/train/python/ is the other side.
"""
