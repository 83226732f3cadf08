"""Rewrites what follows from the kinds' declarations and the .proto files; `./dev generate`."""

import argparse
import json
import keyword
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import param_structs
from param_structs import Description, camel

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = Path("client/python/cairn")
NOTICE = "Written by `./dev generate` from the declarations in proto/spec."
# The names that every kind's method, and every job, has already. A declaration cannot reuse them.
TAKEN_BY_METHOD = {"self", "name", "options", "at", "over", "needs", "ranks", "retries", "priority"}
TAKEN_BY_METHOD |= {"salt", "code", "version"}
TAKEN_BY_JOB = {"address", "curves", "experiment", "info", "kind", "labels", "logs", "name", "plot"}
SCALARS = {
    "bool": "BoolParam",
    "int": "IntParam",
    "float": "FloatParam",
    "string": "TextParam",
    "path": "PathParam",
    "manifest": "PathParam",
    "command": "TextParam | Sequence[TextParam]",
}
LIMITS = {"minimum": "≥", "maximum": "≤"}
FORMS = {"file": "File", "value": "Value", "parts": "Parts"}


def output_of(*command: str, given: bytes = b"") -> bytes:
    return subprocess.run(command, cwd=ROOT, input=given, stdout=subprocess.PIPE, check=True).stdout


def docstring(paragraphs: list[str], indent: int) -> str:
    def wrapped(line: str) -> str:
        line = line.replace("\\", "\\\\").replace('"""', "'''")
        return textwrap.fill(line, 94 - indent, subsequent_indent="    ")

    text = "\n\n".join("\n".join(map(wrapped, part.split("\n"))) for part in paragraphs if part)
    return textwrap.indent(f'"""{text}{chr(10) if chr(10) in text else ""}"""', " " * indent)


def default_text(param: Description) -> str:
    if "default" not in param:
        return "required"
    return "" if param["default"] in (None, {}, []) else json.dumps(param["default"])


def explain(params: list[Description]) -> str:
    return "\n".join(
        f"{p['name']}: {p['help']}{'' if p['hashed'] else ' (not in the id)'}." for p in params
    )


class Records:
    """The TypedDicts of nested parameters, each after those that it uses."""

    def __init__(self) -> None:
        self.definitions: list[str] = []

    def type_of(self, param: Description, name: str, prefix: str = "") -> str:
        children = param["children"]
        if param["type"] == "choice":
            return f"Literal[{', '.join(map(json.dumps, param['choices']))}] | Value"
        if param["type"] == "list":
            return f"Sequence[{self.type_of(children[0], name.removesuffix('s'), prefix)}]"
        if param["type"] == "map" and param["name"] == "args":
            return "Mapping[str, Any]"  # A model's: the server turns lists and maps into text.
        if param["type"] == "map":
            return f"Mapping[str, {self.type_of(children[0], name + 'Entry', prefix)}]"
        if param["type"] == "record":
            return prefix + self.record(param, name, {})
        if param["type"] == "variant":
            members = [
                self.record(one, name + camel(one["name"]), {"type": f'Literal["{one["name"]}"]'})
                for one in children
            ]
            self.definitions.append(f"{name}: TypeAlias = {' | '.join(members)}")
            return prefix + name
        return SCALARS[param["type"]]

    def record(self, record: Description, name: str, fields: dict[str, str]) -> str:
        for child in record["children"]:
            annotation = self.type_of(child, name + camel(child["name"]))
            optional = "default" in child
            fields[child["name"]] = f"NotRequired[{annotation} | None]" if optional else annotation
        if any(map(keyword.iskeyword, fields)):
            self.definitions.append(f'{name} = TypedDict("{name}", {json.dumps(fields)})')
            return name
        about = docstring([record["help"] and record["help"] + ".", explain(record["children"])], 4)
        lines = [f"    {field}: {annotation}" for field, annotation in fields.items()]
        self.definitions.append("\n".join([f"class {name}(TypedDict):", about, "", *lines]))
        return name


def job_class(kind: Description) -> str:
    declares = any(param["name"] in ("outputs", "output_files") for param in kind["params"])
    forms = ", ".join(f'"{o["name"]}": {FORMS[o["form"]]}' for o in kind["outputs"])
    lines = [
        f"class {camel(kind['name'])}Job({'DeclaringJob' if declares else 'Job'}):",
        f'    kind = "{kind["name"]}"',
        f"    _forms = MappingProxyType({{{forms}}})",
    ]
    for output in kind["outputs"]:
        if output["name"] not in TAKEN_BY_JOB and not keyword.iskeyword(output["name"]):
            lines.append(f"    {output['name']}: {FORMS[output['form']]}")
            lines.append(docstring([output["help"] + "."], 4))
    return "\n".join(lines)


def method(kind: Description, records: Records) -> str:
    job = f"{camel(kind['name'])}Job"
    arguments, entries = [], []
    for param in kind["params"]:
        if param["name"] in TAKEN_BY_METHOD:
            sys.exit(f"{kind['name']}: every job has `{param['name']}`; rename that parameter")
        name = param["name"] + "_" * keyword.iskeyword(param["name"])
        annotation = records.type_of(param, camel(kind["name"]) + camel(name), "params.")
        if isinstance(param.get("default"), bool | int | float | str):
            annotation += f" = {param['default']!r}"
        elif "default" in param:
            annotation += " | None = None"
        arguments.append(f"{name}: {annotation}")
        entries.append(f'"{param["name"]}": {name}')
    by_keyword = ["*", *arguments] if arguments else []
    signature = ["self", f'name: str = "{kind["name"]}"', *by_keyword]
    return "\n".join(
        [
            f"    def {kind['name']}({', '.join(signature)}, **options: Unpack[Options]) -> {job}:",
            docstring([kind["help"] + ".", explain(kind["params"])], 8),
            f"        return self._add({job}, name, {{{', '.join(entries)}}}, options)",
        ]
    )


def tidy(source: str, path: Path) -> bytes:
    """Without the imports that it does not use, and in the project's format."""
    result = source.encode()
    for command in (["check", "--select=F401,I", "--fix-only"], ["format"]):
        run = ["ruff", *command, "--quiet", f"--stdin-filename={path}", "-"]
        result = output_of(*run, given=result)
    return result


def python_modules(kinds: list[Description]) -> dict[Path, bytes]:
    imports = """
from __future__ import annotations
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, TypeVar
from ._graph import BoolParam, DeclaringJob, File, FloatParam, IntParam, Job, Options, Parts
from ._graph import PathParam, TextParam, Value
if TYPE_CHECKING:
    from typing_extensions import NotRequired, Unpack
    from . import params
"""
    records = Records()
    methods = [method(kind, records) for kind in kinds]
    base = '''
J = TypeVar("J", bound=Job)

class Kinds:
    """The methods of `Experiment` that add a job of each kind."""

    def _add(self, job_type: type[J], name: str, params: Mapping[str, Any], options: Options) -> J:
        raise NotImplementedError
'''
    parts = {
        "kinds": ("A method and a class for each kind", [*map(job_class, kinds), base, *methods]),
        "params": ("The types of nested parameters", records.definitions),
    }
    sources = {
        PACKAGE / f"{name}.py": "\n\n".join([docstring([f"{about}.", NOTICE], 0), imports, *body])
        for name, (about, body) in parts.items()
    }
    return {path: tidy(source, path) for path, source in sources.items()}


def type_text(param: Description) -> str:
    if param["type"] in ("list", "map"):
        return f"{param['type']} of {type_text(param['children'][0])}"
    choices = ", ".join(f"`{choice}`" for choice in param["choices"])
    limits = [f"{sign} {param[key]:g}" for key, sign in LIMITS.items() if key in param]
    return ", ".join([choices or param["type"], *limits])


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|").replace("<", "&lt;") for cell in cells) + " |"


def param_tables(params: list[Description], prefix: str = "") -> Iterator[str]:
    if params:
        yield "\n".join(
            [row("Parameter", "Type", "Default", "Meaning"), "|---|---|---|---|"]
            + [
                row(
                    f"`{p['name']}`",
                    type_text(p),
                    text if (text := default_text(p)) in ("", "required") else f"`{text}`",
                    p["help"] + ("." if p["hashed"] else ". Not in the id."),
                )
                for p in params
            ]
        )
    for param in params:
        inner, path = param, prefix + param["name"]
        while inner["type"] in ("list", "map"):
            inner, path = inner["children"][0], path + "[]"
        if inner["type"] == "record":
            yield f"`{path}`:"
            yield from param_tables(inner["children"], f"{path}.")
        for one in inner["children"] if inner["type"] == "variant" else []:
            yield f"`{path}` with `type: {one['name']}`. {one['help']}."
            yield from param_tables(one["children"], f"{path}.")


def reference_page(kinds: list[Description]) -> bytes:
    parts = [
        f"<!-- {NOTICE} -->\n# Job kinds",
        "Parameters stand under `with` in an [experiment file](experiments.md), and are keywords "
        "of the kind's\nmethod in [Python](python.md). `cairn kinds KIND` prints the same. "
        "A `path` or `manifest` is an input\nor another job's file.",
        "\n".join(
            [row("Kind", "Does"), "|---|---|"]
            + [row(f"[`{k['name']}`](#{k['name']})", k["help"] + ".") for k in kinds]
        ),
    ]
    for kind in kinds:
        parts += [f"## {kind['name']}", kind["help"] + "."]
        tables = list(param_tables(kind["params"]))
        if kind["outputs"]:
            rows = [row(f"`{o['name']}`", o["form"], o["help"] + ".") for o in kind["outputs"]]
            tables.insert(1, "\n".join([row("Output", "Form", "Meaning"), "|---|---|---|", *rows]))
        parts += tables
    return ("\n\n".join(parts) + "\n").encode()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only name what is out of date")
    check = parser.parse_args().check
    kinds = json.loads(output_of("cairn", "kinds", "--json"))["kinds"]
    protoc = ["protoc", "-Iproto", "--include_imports", "-o/dev/stdout", "cairn/v1/client.proto"]
    files = python_modules(kinds)
    files[PACKAGE / "api.binpb"] = output_of(*protoc)
    files[Path("docs/writing/kinds.md")] = reference_page(kinds)
    for name, text in param_structs.sources(kinds, NOTICE, ROOT).items():
        formatter = ["clang-format", f"--assume-filename={name}"]
        files[Path(name)] = output_of(*formatter, given=text.encode())
    structs = (ROOT / param_structs.FOLDER).rglob("*")
    present = {path.relative_to(ROOT) for path in structs if path.is_file()}
    unused = sorted(present - set(files))
    for path in unused:
        print(f"{path} is no longer needed; run ./dev generate" if check else f"removed {path}")
        if not check:
            (ROOT / path).unlink()
    stale = [p for p in files if not (ROOT / p).exists() or (ROOT / p).read_bytes() != files[p]]
    for path in stale:
        print(f"{path} is out of date; run ./dev generate" if check else f"wrote {path}")
        if not check:
            (ROOT / path).parent.mkdir(exist_ok=True)
            (ROOT / path).write_bytes(files[path])
    return int(check and bool(stale or unused))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:  # The program itself has said why.
        sys.exit(f"generate: `{' '.join(error.cmd)}` failed")
