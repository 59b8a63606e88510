"""Rewrites the TypeScript client's protocol types from the method table. It needs no Node.

Run it after a change under protocol/: .venv/bin/python scripts/typescript_types.py
"""

import json
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

import msgspec

from brood_protocol import bodies, data, events, openrpc
from brood_protocol.errors import REFUSALS, Advice

FILE = Path(__file__).resolve().parent.parent / "clients/typescript/src/protocol.ts"

Schema = dict[str, Any]

UNIONS: dict[str, Any] = {
    "Text": bodies.Text,
    "Command": bodies.Command,
    "Body": bodies.Body,
    "Outcome": data.Outcome,
    "Sample": data.Sample,
    "Owner": data.Owner,
    "State": data.State,
    "Event": events.Event,
}
SCALARS = {"integer": "number", None: "unknown"}
RENAMED = {"Error": "Failure"}  # it would hide JavaScript's own
FILLED_IN = ("session", "key", "owner", "caller")


def cases(schema: Schema) -> list[Schema]:
    """The members of a union, or the type itself."""
    return [case for member in schema.get("anyOf", ()) for case in cases(member)] or [schema]


def names_in(schema: Schema) -> frozenset[str]:
    return frozenset(case["$ref"].rpartition("/")[2] for case in cases(schema) if "$ref" in case)


UNION_SCHEMAS = {
    name: msgspec.json.schema_components([union])[0][0] for name, union in UNIONS.items()
}
UNION_NAMES = {names_in(schema): name for name, schema in UNION_SCHEMAS.items()}


def spell(schema: Schema, nullable: bool = True) -> str:
    members = [case for case in cases(schema) if case.get("type") != "null"]
    null = ["null"] if nullable and len(members) < len(cases(schema)) else []
    name = UNION_NAMES.get(names_in(schema))
    return " | ".join([*([name] if name else map(spell_case, members)), *null])


def spell_case(schema: Schema) -> str:
    match schema:
        case {"$ref": reference}:
            name = reference.rpartition("/")[2]
            return RENAMED.get(name, name)
        case {"enum": values}:
            return literals(values)
        case {"prefixItems": items}:
            return f"[{', '.join(map(spell, items))}]"
        case {"type": "array"}:
            item = spell(schema.get("items", {}))
            return f"({item})[]" if " | " in item else f"{item}[]"
        case {"type": "object"}:
            return f"Record<string, {spell(schema.get('additionalProperties', {}))}>"
    return SCALARS.get(schema.get("type"), schema.get("type"))


def literals(values: Iterable[str]) -> str:
    return " | ".join(map(json.dumps, values))


def description(schema: Schema) -> str:
    return schema.get("description") or "".join(map(description, schema.get("anyOf", ())))


def comment(text: str) -> Iterator[str]:
    lines = textwrap.wrap(" ".join(text.split()).replace("*/", r"*\/"), 88)
    if len(lines) == 1:
        yield f"/** {lines[0]} */"
    elif lines:
        yield from ("/**", *(f" * {line}" for line in lines), " */")


def block(opening: str, lines: Iterable[str], closing: str = "}") -> list[str]:
    return [opening, *(f"  {line}" for line in lines), closing]


def field(name: str, schema: Schema, required: bool) -> Iterator[str]:
    """The engine leaves out an optional field rather than send null, and reads null as absent."""
    yield from comment(description(schema))
    spelled = spell(schema, nullable=required)
    absent = "" if required or spelled == "unknown" else " | undefined"
    yield f"{name}{'' if required else '?'}: {spelled}{absent};"


def interface(name: str, schema: Schema) -> list[str]:
    members = schema["properties"].items()
    fields = (line for n, s in members for line in field(n, s, n in schema["required"]))
    opening = f"export interface {RENAMED.get(name, name)} {{"
    return [*comment(description(schema)), *block(opening, fields)]


def method_entry(method: Schema) -> Iterator[str]:
    fields = [f for p in method["params"] for f in field(p["name"], p["schema"], p["required"])]
    params = block("params: {", fields, "};") if fields else ["params: Record<never, never>;"]
    result = f"result: {spell(method['result']['schema'])};"
    yield from comment(method["summary"])
    yield from block(f'"{method["name"]}": {{', [*params, result], "};")


def filled_in_entry(method: Schema) -> str:
    taken = [param["name"] for param in method["params"] if param["name"] in FILLED_IN]
    return f'"{method["name"]}": {json.dumps(sorted(taken))},'


def current_source() -> str:
    document = openrpc.document()
    methods, schemas = document["methods"], document["components"]["schemas"]
    unions = (
        f"export type {name} = {' | '.join(map(spell_case, cases(schema)))};"
        for name, schema in UNION_SCHEMAS.items()
    )
    sections = [
        ["// Written by scripts/typescript_types.py from the method table. Do not edit."],
        list(unions),
        *(interface(name, schemas[name]) for name in sorted(schemas) if name not in UNIONS),
        [f"export type ErrorKind = {literals(r.kind for r in REFUSALS.values())};"],
        [f"export type Advice = {literals(get_args(Advice))};"],
        block("export interface Methods {", (line for m in methods for line in method_entry(m))),
        [
            "/** For each method, the parameters that the client fills in. */",
            *block(
                "export const FILLED_IN: Record<keyof Methods, readonly string[]> = {",
                map(filled_in_entry, methods),
                "};",
            ),
        ],
    ]
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


if __name__ == "__main__":
    FILE.write_text(current_source(), encoding="utf-8")
