"""Writes proto/params: C++ structs for the kinds' parameters. generate.py calls this.

A kind that proto/spec/kinds/FAMILY.cc declares gets the header FAMILY/KIND.h. A record or variant
among a kind's parameters gets parts/NAME.h, which also defines the records that lie inside it.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FOLDER = "proto/params"
PARTS = f"{FOLDER}/parts"
FAMILIES = "proto/spec/kinds"
SCALARS = {
    "bool": "bool",
    "int": "int64_t",
    "float": "double",
    "string": "std::string",
    "path": "std::string",
    "manifest": "std::string",
}
STANDARD_HEADERS = {
    "int64_t": "cstdint",
    "std::map": "map",
    "std::optional": "optional",
    "std::string ": "string",
    "std::string>": "string",
    "std::string_view": "string_view",
    "std::variant": "variant",
    "std::vector": "vector",
}

# A ParamDescription or a KindDescription, as `cairn kinds --json` gives it.
Description = dict[str, Any]


def camel(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def shape(param: Description) -> list[Any]:
    """All that decides the C++ type of a parameter."""
    inner = [
        (child["name"], child.get("default", ...), shape(child)) for child in param["children"]
    ]
    return [SCALARS.get(param["type"], param["type"]), param["choices"], inner]


def family_of(kind: str, root: Path) -> str:
    """The name of the file that declares `kind`."""
    for file in sorted((root / FAMILIES).glob("*.cc")):
        if re.search(rf'\.name\s*=\s*"{kind}"', file.read_text()):
            return file.stem
    raise SystemExit(f'no file in {FAMILIES} says `.name = "{kind}"`; declare the kind in that way')


@dataclass
class Header:
    path: str
    includes: set[str] = field(default_factory=set)
    definitions: list[str] = field(default_factory=list)


class Structs:
    """The types are spread over many headers, so that a change recompiles only its users."""

    def __init__(self, kinds: list[Description], root: Path) -> None:
        self.headers: dict[str, Header] = {}  # By the name of each type that they define.
        self.functions: list[str] = []  # Of json.cc, each after those that it calls.
        self.convertible: set[str] = set()  # The types that FromJson and ToJson take.
        self.shapes: dict[str, list[Any] | None] = {kind["name"]: None for kind in kinds}
        for kind in kinds:
            name = kind["name"]
            header = self.headers[name] = Header(f"{FOLDER}/{family_of(name, root)}/{name}.h")
            self.struct(name, kind["params"], header, f'kKind = "{name}"')
            self.convertible.add(camel(name))

    def named_type(self, param: Description, name: str, owner: str, outer: Header) -> str:
        """Defines a record or a variant unless an equal one has its name, and returns that name.

        If a different type has the name already, this one also takes its owner's name.
        """
        for known, known_shape in self.shapes.items():
            if f"_{known}".endswith(f"_{name}") and known_shape == shape(param):
                return known
        if name in self.shapes:
            name = f"{owner}_{name}"
        self.shapes[name] = shape(param)
        is_inside_part = outer.path.startswith(f"{PARTS}/")
        header = self.headers[name] = outer if is_inside_part else Header(f"{PARTS}/{name}.h")
        self.convertible.add(camel(name))
        if param["type"] == "record":
            self.struct(name, param["children"], header)
            return name
        members = [f"{one['name']}_{name}" for one in param["children"]]
        for member, one in zip(members, param["children"], strict=True):
            self.shapes[member] = None
            self.struct(member, one["children"], header, f'kType = "{one["name"]}"')
        header.includes.add("proto/spec/variants.h")
        alternatives = ", ".join(map(camel, members))
        header.definitions.append(f"using {camel(name)} = std::variant<{alternatives}>;")
        return name

    def type_of(
        self, param: Description, name: str, owner: str, header: Header, enums: dict[str, list[str]]
    ) -> str:
        if param["type"] in ("list", "map"):
            element = param["children"][0]
            inner = self.type_of(element, name.removesuffix("s"), owner, header, enums)
            if param["type"] == "map":
                return f"std::map<std::string, {inner}>"
            if inner in self.convertible:
                self.convertible.add(f"std::vector<{inner}>")
            return f"std::vector<{inner}>"
        if param["type"] == "choice":
            enums[camel(name)] = param["choices"]
            return camel(name)
        if param["type"] in ("record", "variant"):
            name = self.named_type(param, name, owner, header)
            if self.headers[name] is not header:
                header.includes.add(self.headers[name].path)
            return camel(name)
        return SCALARS[param["type"]]

    def struct(self, name: str, params: list[Description], header: Header, tag: str = "") -> None:
        struct = camel(name)
        enums: dict[str, list[str]] = {}
        members, steps = [], []
        for param in params:
            member = param["name"]
            type_name = self.type_of(param, member, name, header, enums)
            if "default" in param and param["default"] is None:
                members.append(f"std::optional<{type_name}> {member};")
            else:
                members.append(f"{type_name} {member}{initializer(param, type_name)};")
            step = "Field" if "default" in param else "Required"
            steps.append(f'fields.{step}("{member}", value.{member});')
        parts = [
            [f"static constexpr std::string_view {tag};"] if tag else [],
            [
                f"enum class {enum} {{{', '.join('k' + camel(one) for one in choices)}}};"
                for enum, choices in enums.items()
            ],
            members,
            [f"bool operator==(const {struct}&) const = default;"],
        ]
        body = "\n\n".join("\n".join(part) for part in parts if part)
        lines = [f"struct {struct} {{\n{body}\n}};"]
        for enum, choices in enums.items():
            lines.append(f"std::string_view NameOf({struct}::{enum} value);")
            self.functions.append(
                f"std::string_view NameOf({struct}::{enum} value) {{\n"
                f"return ChoiceAt(value, {{{', '.join(map(json.dumps, choices))}}});\n}}"
            )
        header.definitions.append("\n".join(lines))
        arguments = f"Fields& fields, {struct}& value" if steps else f"Fields&, {struct}&"
        self.functions.append("\n".join([f"void Walk({arguments}) {{", *steps, "}"]))


def initializer(param: Description, type_name: str) -> str:
    if "default" not in param:
        return "{}" if param["type"] in ("bool", "int", "float", "choice") else ""
    if param["default"] in ({}, [], ""):
        return ""
    return f" = {literal(param, param['default'], type_name)}"


def literal(param: Description, value: Any, type_name: str) -> str:
    if param["type"] == "choice":
        return f"{type_name}::k{camel(value)}"
    if param["type"] == "variant" and list(value) == ["type"]:
        return f"{camel(value['type'])}{type_name}{{}}"
    if param["type"] == "list":
        inner = type_name.removeprefix("std::vector<").removesuffix(">")
        return f"{{{', '.join(literal(param['children'][0], one, inner) for one in value)}}}"
    if param["type"] not in SCALARS:
        raise ValueError(f"{param['name']}: declare the parts of this default on its fields")
    return json.dumps(value)


def source(notice: str, includes: set[str], body: list[str], is_header: bool) -> str:
    text = "\n\n".join(body)
    standard = {name for mark, name in STANDARD_HEADERS.items() if mark in text and is_header}
    return "\n\n".join(
        [
            f"// {notice}" + "\n#pragma once" * is_header,
            "\n".join(f"#include <{name}>" for name in sorted(standard)),
            "\n".join(f'#include "{name}"' for name in sorted(includes)),
            f"namespace cairn::params {{\n\n{text}\n\n}}  // namespace cairn::params\n",
        ]
    )


def sources(kinds: list[Description], notice: str, root: Path) -> dict[str, str]:
    """The text of each file, not yet formatted."""
    # No built-in job runs a `command`, whose parameters alone may be text or a list.
    structs = Structs([kind for kind in kinds if kind["name"] != "command"], root)
    files = {
        header.path: source(notice, header.includes, header.definitions, is_header=True)
        for header in structs.headers.values()
    }
    instances = "\n".join(
        f"template absl::StatusOr<{name}> FromJson(const Json&);\n"
        f"template Json ToJson(const {name}&);"
        for name in sorted(structs.convertible)
    )
    includes = {*files, "proto/spec/struct_fields.h"}
    body = [*structs.functions, instances]
    files[f"{FOLDER}/json.cc"] = source(notice, includes, body, is_header=False)
    return files
