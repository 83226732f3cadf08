"""Only private_torch.py may use private names of other packages."""

import ast
from pathlib import Path

from cairn import export

# The second adapts to RETURNN, and uses RETURNN's private names.
EXEMPT = {"private_torch.py", "returnn.py"}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def private_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            if ast.unparse(node.value) not in ("self", "inputs", "aten"):
                yield ast.unparse(node)
        elif isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            paths = (f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names)
            foreign = (path for path in paths if not path.startswith("cairn."))
            yield from (path for path in foreign if any(map(is_private, path.split("."))))


def test_they_are_in_one_file():
    files = [it for it in Path(export.__file__).parent.rglob("*.py") if it.name not in EXEMPT]
    assert len(files) > 20
    assert [(it.name, name) for it in files for name in private_names(it.read_text())] == []


def test_they_are_recognised():
    source = "import torch._C\nfrom torch.utils import _pytree\nnode._erased\nself._mine"
    assert len(list(private_names(source))) == 3
