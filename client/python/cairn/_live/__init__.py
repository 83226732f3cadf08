"""The Python side of a job whose module, step or optimiser is live.

*Live* means that it runs as Python code, since no graph can stand for it. The trainer's loop stays
in C++. Such a job starts again inside Python (host.py), and the loop calls back through one PyTorch
operator, which lets tensors and their gradients pass in both directions. The C++ side is bridge.h
in the trainer.
"""
