"""The layout of the repository. Includes point only up the table in docs/architecture.md."""

import re

import yaml
from harness import ROOT

TABLE = (ROOT / "docs/architecture.md").read_text().partition("## Folders")[2].partition("\n## ")[0]
FOLDERS = re.findall(r"`([\w/]+)`", " ".join(re.findall(r"^\|([^|]*)\|", TABLE, re.MULTILINE)))
SOURCES = [
    path.relative_to(ROOT).as_posix()
    for top in sorted({folder.partition("/")[0] for folder in FOLDERS})
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".h", ".cc", ".cu", ".cuh")
]


def layer(path):
    places = [i for i, folder in enumerate(FOLDERS) if path.startswith(folder + "/")]
    assert places, f"docs/architecture.md does not list the folder of {path}"
    return max(places, key=lambda i: len(FOLDERS[i]))


def includes(source):
    return re.findall(r'^#\s*include ["<]([^">]+)', (ROOT / source).read_text(), re.MULTILINE)


def test_includes_point_up():
    assert len(SOURCES) > 200
    wrong = [
        f"{source} includes {header}"
        for source in SOURCES
        for header in includes(source)
        if (ROOT / header).is_file() and layer(header) > layer(source)
    ]
    assert wrong == []


def test_heavy_libraries_stay_in_their_folders():
    allowed = {
        r"(ATen|c10|torch)/": r"ops/torch|ops/bindings|worker/toolkit/train|deploy/gpu|tests/",
        r"sqlite3\.h": r"storage/db|tests/",
        r"(absl|grpcpp)/": r"(?!ops/kernels|ops/layers|ops/cuda)",
        r"grpcpp/|thread$|fstream$": r"(?!server/core)",
    }
    wrong = [
        f"{source} includes {header}"
        for source in SOURCES
        for header in includes(source)
        for library, folders in allowed.items()
        if re.match(library, header) and not re.match(folders, source)
    ]
    assert wrong == []


def test_what_is_special_to_a_kind_is_in_its_declaration():
    kinds = re.findall(r"^## (\w+)$", (ROOT / "docs/kinds.md").read_text(), re.MULTILINE)
    assert {"train", "function"} <= set(kinds)
    wrong = [
        f"{source}: {statement.strip()}"
        for source in SOURCES
        if re.match(r"server/|storage/db/|worker/agent/|proto/(spec/(?!kinds_)|workspace)", source)
        for statement in (ROOT / source).read_text().split(";")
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
