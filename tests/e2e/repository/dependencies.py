"""Which files include or import which, and the circles among them.

A source tree is a dict from each file's path to its text. An edge is a pair of paths, of which the
first depends on the second.
"""

import ast
import graphlib
import itertools
import posixpath
import re
from pathlib import PurePosixPath

# Where Python looks for a module, after the folder that holds the importing script or package.
IMPORT_ROOTS = ("tests", "client/python")


def includes(text):
    return re.findall(r'^\s*#\s*include ["<]([^">]+)', text, re.MULTILINE)


def include_edges(sources):
    return {
        (path, header)
        for path, text in sources.items()
        for name in includes(text)
        for header in (name, f"{posixpath.dirname(path)}/{name}")
        if header in sources
    }


def _find_module(sources, folders, dotted):
    for folder in folders:
        stem = PurePosixPath(folder, *dotted.split("."))
        for file in (f"{stem}/__init__.py", f"{stem}.py"):
            if file in sources:
                return file
    return None


def _imports(sources, path):
    """The files that it imports, also in functions and under TYPE_CHECKING. A library is None."""
    parents = PurePosixPath(path).parents
    own_root = next(it for it in parents if f"{it}/__init__.py" not in sources)
    roots = [own_root, *IMPORT_ROOTS]
    for node in ast.walk(ast.parse(sources[path])):
        if isinstance(node, ast.Import):
            yield from (_find_module(sources, roots, it.name) for it in node.names)
        elif isinstance(node, ast.ImportFrom):
            folders, home = [parents[node.level - 1]] if node.level else roots, node.module or ""
            for it in node.names:  # Each is a module, or a name in one.
                module = _find_module(sources, folders, f"{home}.{it.name}")
                yield module or _find_module(sources, folders, home)


def import_edges(sources):
    return {(path, module) for path in sources for module in _imports(sources, path) if module}


def as_files(first, second):
    return first, second


def as_units(first, second):
    """A header and the source file of its name are one unit."""
    return posixpath.splitext(first)[0], posixpath.splitext(second)[0]


def as_folders(first, second):
    """A folder and its own subfolder count as two, so they may not include each other."""
    return posixpath.dirname(first), posixpath.dirname(second)


def as_siblings(first, second):
    """The entries of the innermost folder that holds both: a module, or a package as a whole.

    So a package may lie between two modules beside it. It has to, since the modules that define
    public names cannot move (python_client/test_public_names.py).
    """
    depth = len(PurePosixPath(posixpath.commonpath([first, second])).parts) + 1
    return tuple("/".join(path.split("/")[:depth]) for path in (first, second))


def find_circle(edges, nodes_of):
    """One circle, with a line for each step and the files that cause it. Empty if there is none."""
    causes, sorter = {}, graphlib.TopologicalSorter()
    for edge in sorted(edges):
        user, used = nodes_of(*edge)
        if user != used:
            causes.setdefault((user, used), edge)
            sorter.add(user, used)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        nodes = error.args[1][::-1]
        steps = itertools.pairwise(nodes)
        return "\n".join("{} -> {}, since {} uses {}".format(*it, *causes[it]) for it in steps)
    return ""
