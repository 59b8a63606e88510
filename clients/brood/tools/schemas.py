"""A tool's JSON schema, and the check of a call against it."""

import contextlib
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from brood.tools.arguments import Arguments, BadCall

A = TypeVar("A", bound=Arguments)
Json = dict[str, Any]

_KEPT = ("type", "description", "required", "default")


def describe(kind: type[Arguments]) -> tuple[str, Json]:
    """The description and the schema.

    The schema has no `$ref` or `anyOf`, which some model providers refuse. It has no bounds either,
    since a model would pay for them in every request and hardly ever meets one.
    """
    (reference,), definitions = msgspec.json.schema_components([kind], ref_template="{name}")
    schema = _plain(reference, definitions)
    return schema.pop("description"), schema


def _plain(schema: Json, definitions: Json) -> Json:
    if "anyOf" in schema:
        [schema] = (case for case in schema["anyOf"] if case.get("type") != "null")
    if "$ref" in schema:
        schema = definitions[schema["$ref"]] | schema
    plain = {key: schema[key] for key in _KEPT if schema.get(key)}
    if "description" in plain:
        plain["description"] = " ".join(plain["description"].split())
    if "properties" in schema:
        plain["properties"] = {k: _plain(v, definitions) for k, v in schema["properties"].items()}
    for key in ("items", "additionalProperties"):
        if schema.get(key):
            plain[key] = _plain(schema[key], definitions)
    return plain


def parse(kind: type[A], schema: Json, given: Mapping[str, Any]) -> A:
    """Raises BadCall. Null means the same as absent."""
    known = schema["properties"]
    if unknown := [name for name in given if name not in known]:
        raise BadCall(
            f"there is no argument {unknown[0]!r:.40}; it takes {', '.join(known) or 'none'}"
        )
    meant = {k: _as_meant(k, v, known[k]["type"]) for k, v in given.items() if v is not None}
    try:
        return msgspec.convert(meant, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadCall(f"{str(error).replace('`$.', '`')}. Nothing was done.") from None


def _as_meant(name: str, value: Any, wanted: str) -> Any:
    """Models often give JSON inside a string, one item for a list, or a bare pattern as `until`."""
    if wanted not in ("array", "object"):
        return value
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            if isinstance(
                decoded := msgspec.json.decode(value), list if wanted == "array" else dict
            ):
                return decoded
        if wanted == "array":
            return value.split() or [value]
        return {"pattern": value} if name == "until" else value
    return [value] if isinstance(value, int) and wanted == "array" else value
