"""Finds the sizes at which a captured graph is right.

While PyTorch traces a module it assumes things of the inputs' sizes, such as `time >= 2`. Each such
condition is a *guard*. The graph is tested on both sides of each guard, and those that it really
needs become assertions in it.
"""
