"""The layout of the repository. Includes point only up the table in docs/architecture.md."""

import collections
import posixpath
import re
import subprocess

import pytest
import yaml
from harness import ROOT

from . import dependencies
from .dependencies import find_circle, import_edges, include_edges, includes

MOST_FILES = 30
TABLE = (ROOT / "docs/architecture.md").read_text().partition("## Folders")[2].partition("\n## ")[0]
FOLDERS = re.findall(r"`([\w/]+)`", " ".join(re.findall(r"^\|([^|]*)\|", TABLE, re.MULTILINE)))


@pytest.fixture(scope="module")
def files():
    """Those that git has or would add, without the tests' data."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = set(subprocess.check_output(command, cwd=ROOT, text=True).split("\0"))
    return sorted(it for it in names if (ROOT / it).is_file() and not it.startswith("tests/data/"))


@pytest.fixture(scope="module")
def sources(files):
    """The text of each C++ and CUDA file."""
    tops = tuple(folder.partition("/")[0] + "/" for folder in FOLDERS)
    found = [it for it in files if it.startswith(tops) and re.search(r"\.(h|cc|cu|cuh)$", it)]
    assert len(found) > 200
    return {it: (ROOT / it).read_text() for it in found}


def layer(path):
    places = [i for i, folder in enumerate(FOLDERS) if path.startswith(folder + "/")]
    assert places, f"docs/architecture.md does not list the folder of {path}"
    return max(places, key=lambda i: len(FOLDERS[i]))


def test_no_folder_is_crowded(files):
    counts = collections.Counter(map(posixpath.dirname, files))
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


def test_includes_point_up(sources):
    wrong = [
        f"{source} includes {header}"
        for source, header in sorted(include_edges(sources))
        if layer(header) > layer(source)
    ]
    assert wrong == []


def test_the_agent_knows_nothing_of_the_toolkit(sources):
    of_agent = [it for it in sorted(include_edges(sources)) if it[0].startswith("worker/agent/")]
    assert of_agent
    assert [it for it in of_agent if re.match(r"worker/(toolkit|graph|export)/", it[1])] == []


@pytest.mark.parametrize("nodes", ["units", "folders"])
def test_includes_have_no_circle(sources, nodes):
    circle = find_circle(include_edges(sources), getattr(dependencies, f"as_{nodes}"))
    assert not circle, f"these {nodes} include each other:\n{circle}"


def test_imports_have_no_circle(files):
    edges = import_edges({it: (ROOT / it).read_text() for it in files if it.endswith(".py")})
    assert len(edges) > 500
    for nodes_of in (dependencies.as_files, dependencies.as_siblings):
        circle = find_circle(edges, nodes_of)
        assert not circle, f"these modules or packages import each other:\n{circle}"


def test_a_circle_of_units_is_found():
    tree = {"a/x.h": "", "a/x.cc": '#include "a/x.h"\n#include "a/y.h"', "a/y.h": "", "a/y.cc": ""}
    assert not find_circle(include_edges(tree), dependencies.as_units)
    tree["a/y.cc"] = '#include "a/x.h"'
    assert sorted(find_circle(include_edges(tree), dependencies.as_units).splitlines()) == [
        "a/x -> a/y, since a/x.cc uses a/y.h",
        "a/y -> a/x, since a/y.cc uses a/x.h",
    ]


def test_a_circle_of_folders_is_found():
    tree = {"a/top.h": '#include "a/b/x.h"', "a/b/x.h": '#include "a/low.h"', "a/low.h": ""}
    assert not find_circle(include_edges(tree), dependencies.as_units)
    assert "a/b -> a, since" in find_circle(include_edges(tree), dependencies.as_folders)


@pytest.mark.parametrize(
    "back",
    [
        "from .. import x",
        "import p.x",
        "def later():\n    from ..x import name",
        "if TYPE_CHECKING:\n    from p.x import Name",
    ],
)
def test_a_circle_of_imports_is_found(back):
    tree = {"p/__init__.py": "from . import x", "p/x.py": "from .q import y"}
    tree |= dict.fromkeys(["p/q/__init__.py", "p/q/y.py", "p/q/z.py"], "")
    assert not find_circle(import_edges(tree), dependencies.as_siblings)
    of_modules, of_packages = (import_edges(tree | {f"p/q/{it}.py": back}) for it in "yz")
    assert "p/q/y.py -> p/x.py" in find_circle(of_modules, dependencies.as_files)
    assert not find_circle(of_packages, dependencies.as_files)
    assert "p/q -> p/x.py, since p/q/z.py" in find_circle(of_packages, dependencies.as_siblings)


def test_heavy_libraries_stay_in_their_folders(sources):
    allowed = {
        r"(ATen|c10|torch)/": r"ops/torch|ops/bindings|worker/toolkit/train|deploy/gpu|tests/",
        r"sqlite3\.h": r"storage/db|tests/",
        r"(absl|grpcpp)/": r"(?!ops/kernels|ops/layers|ops/cuda)",
        r"grpcpp/|thread$|fstream$": r"(?!server/core)",
    }
    wrong = [
        f"{source} includes {header}"
        for source, text in sources.items()
        for header in includes(text)
        for library, folders in allowed.items()
        if re.match(library, header) and not re.match(folders, source)
    ]
    assert wrong == []


def test_what_is_special_to_a_kind_is_in_its_declaration(sources):
    kinds = re.findall(r"^## (\w+)$", (ROOT / "docs/writing/kinds.md").read_text(), re.MULTILINE)
    assert {"train", "function"} <= set(kinds)
    declarations = r"proto/spec/kinds/(?!(kinds|describe|families|returnn_config)\.)"
    wrong = [
        f"{source}: {statement.strip()}"
        for source, text in sources.items()
        if re.match(r"server/|storage/db/|worker/agent/|proto/(spec|workspace)/", source)
        if not re.match(declarations, source)
        for statement in text.split(";")
        if re.search(f'"({"|".join(kinds)})"', statement) and re.search(r"(?i)kind", statement)
    ]
    assert wrong == []


def test_every_direct_dependency_is_pinned():
    conda = [
        package
        for name in ("environment.yml", "scripts/tools.yml")
        for package in yaml.safe_load((ROOT / name).read_text())["dependencies"]
    ]
    pip = [
        line
        for name in ("requirements.txt", "tests/peers.txt", "tests/peers-tensorflow.txt")
        for line in (ROOT / name).read_text().splitlines()
        if line and not line.startswith("#")
    ]
    assert [it for it in conda if not re.match(r"[\w.-]+=\d+\.\d", it)] == []
    assert [it for it in pip if not re.match(r"[\w.-]+==\d", it)] == []
