"""Rewrites the reference in docs/protocol.md from the method table and the types.

Run it after a change under protocol/: .venv/bin/python scripts/protocol_reference.py
"""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

from msgspec import inspect as types

from brood_protocol import bodies, data, events, params
from brood_protocol.errors import REFUSALS
from brood_protocol.methods import METHODS, Method

PAGE = Path(__file__).resolve().parent.parent / "docs" / "protocol.md"
MARK = "<!-- scripts/protocol_reference.py writes everything below this line. -->\n"

OR = " or "
UNIONS: dict[str, Any] = {
    "Body": bodies.Body,
    "Outcome": data.Outcome,
    "Sample": data.Sample,
    "Owner": data.Owner,
    "State": data.State,
    "Event": events.Event,
}
ALIASES = {**UNIONS, "Command": bodies.Command, "Text": bodies.Text}
SCALARS = {
    types.AnyType: "any",
    types.BoolType: "bool",
    types.BytesType: "base64",
    types.FloatType: "number",
    types.IntType: "int",
    types.NoneType: "null",
    types.StrType: "string",
}


def cases(info: types.Type) -> list[types.Type]:
    """The members of a union, or the type itself."""
    if isinstance(info, types.Metadata):
        return cases(info.type)
    if isinstance(info, types.UnionType):
        return [case for member in info.types for case in cases(member)]
    return [info]


def structs_among(info: types.Type) -> set[type]:
    return {case.cls for case in cases(info) if isinstance(case, types.StructType)}


def spell(info: types.Type) -> str:
    """A type in words. That a field may be null is shown by the `?` on its name."""
    for name, alias in ALIASES.items():
        if structs_among(info) == structs_among(types.type_info(alias)):
            return name
    members = [case for case in cases(info) if not isinstance(case, types.NoneType)]
    return OR.join(map(spell_case, members)) or "null"


def spell_case(info: types.Type) -> str:
    match info:
        case types.StructType():
            return info.cls.__name__
        case types.ListType():
            return f"[{spell(info.item_type)}]"
        case types.TupleType():
            return f"[{', '.join(map(spell, info.item_types))}]"
        case types.DictType():
            return f"{{name: {spell(info.value_type)}}}"
        case types.LiteralType():
            return OR.join(f'"{value}"' for value in info.values)
    return SCALARS[type(info)]


def description(info: types.Type) -> str:
    if isinstance(info, types.UnionType):
        return "".join(map(description, info.types))
    if isinstance(info, types.Metadata):
        return str((info.extra_json_schema or {}).get("description", ""))
    return ""


def struct(cls: type) -> types.StructType:
    info = types.type_info(cls)
    assert isinstance(info, types.StructType)
    return info


def fields(cls: type) -> list[types.Field]:
    return sorted(struct(cls).fields, key=lambda field: not field.required)


def label(field: types.Field) -> str:
    return field.encode_name + ("" if field.required else "?")


def prose(cls: type) -> str:
    return " ".join(inspect.cleandoc(cls.__doc__ or "").split())


def table(heading: str, columns: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    cells = ([str(cell).replace("|", r"\|") for cell in line] for line in lines)
    return f"{heading}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in cells)


def signature(method: Method) -> str:
    own = [f"`{label(field)}`" for field in fields(method.params)]
    if issubclass(method.params, params.Spawn) and method.params is not params.Spawn:
        shared = [f"`{label(field)}`" for field in fields(params.Spawn)]
        own = ["those of `spawn`", *(name for name in own if name not in shared)]
    return ", ".join(own)


def method_rows() -> Iterator[list[str]]:
    for method in METHODS.values():
        summary = method.summary + (" WebSocket only." if method.websocket_only else "")
        result = spell(types.type_info(method.result))
        yield [f"`{method.name}`", summary, signature(method), f"`{result}`"]


def parameter_rows() -> Iterator[list[str]]:
    """One row for each meaning of a name. All but its commonest name their methods."""
    meanings: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for method in METHODS.values():
        for field in fields(method.params):
            meanings[field.name][spell(field.type), description(field.type)].append(method.name)
    for name, uses in sorted(meanings.items()):
        ranked = sorted(uses.items(), key=lambda use: -len(use[1]))
        for rank, ((kind, about), methods) in enumerate(ranked):
            general = rank == 0 and (len(uses) == 1 or len(methods) > 2)
            where = "" if general else " of " + ", ".join(f"`{m}`" for m in methods)
            yield [f"`{name}`{where}", f"`{kind}`", about]


def shape(cls: type) -> list[str]:
    tag = struct(cls).tag
    parts = [f'kind: "{tag}"'] if tag else []
    parts += [f"{label(field)}: {spell(field.type)}" for field in fields(cls)]
    notes = [f"<br>`{f.name}`: {about}" for f in fields(cls) if (about := description(f.type))]
    return [f"`{{{', '.join(parts)}}}`", "".join([prose(cls), *notes])]


def reachable(info: types.Type, found: dict[type, None]) -> None:
    for case in cases(info):
        if isinstance(case, types.StructType) and case.cls not in found:
            found[case.cls] = None
            for field in case.fields:
                reachable(field.type, found)
        elif isinstance(case, types.ListType):
            reachable(case.item_type, found)
        elif isinstance(case, types.DictType):
            reachable(case.value_type, found)


def record_rows() -> Iterator[list[str]]:
    """Every struct that a call takes or gives, other than the cases of a union."""
    found: dict[type, None] = {}
    for method in METHODS.values():
        for info in (types.type_info(method.result), *(f.type for f in fields(method.params))):
            reachable(info, found)
    for cls in sorted(found, key=lambda cls: cls.__name__):
        if struct(cls).tag is None:
            yield [f"`{cls.__name__}`", *shape(cls)]


def union_table(heading: str, union: Any) -> str:
    tagged = structs_among(types.type_info(union))
    rows = [shape(cls) for cls in get_args(union) if cls in tagged]
    return table(heading, ["Case", "Meaning"], rows)


def reference() -> str:
    errors = ([code, f"`{refusal.kind}`", prose(refusal)] for code, refusal in REFUSALS.items())
    headings = {name: f"### {name}" for name in UNIONS if name != "Event"}
    headings["Body"] += "\n\nA `string` (run by `bash -c`), a `[Text]` (an argv), or one of:"
    sections = [
        table("## Methods", ["Method", "Does", "Params", "Result"], method_rows()),
        table("## Parameters", ["Name", "Type", "Meaning"], parameter_rows()),
        table("## Data", ["Type", "Fields", "Meaning"], record_rows()),
        *(union_table(heading, UNIONS[name]) for name, heading in headings.items()),
        union_table("## Events", events.Event | events.LineEvent),
        table("## Errors", ["Code", "`data.kind`", "When"], errors),
    ]
    return "\n".join(sections)


def current_page() -> str:
    introduction, _ = PAGE.read_text(encoding="utf-8").split(MARK)
    return f"{introduction}{MARK}\n{reference()}"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
