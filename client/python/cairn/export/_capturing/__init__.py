"""Captures a module: traces it and tests the graph, until there is one that is right.

An *attempt* is one trace with its tests. If it fails or excludes many sizes, the next one gets more
*aids* (_symbolic/aids.py). A *branch* is a further graph, for sizes at which the module's Python
takes another path. capture.py is the way in.
"""
