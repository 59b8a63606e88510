"""A tool's JSON schema, and the check of a call against it."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from brood.tools.arguments import Arguments, BadCall, Waiting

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
        # Inherited fields come first in a class, but a model writes the tool's own ones first.
        names = sorted(schema["properties"], key=lambda name: name in Waiting.__struct_fields__)
        plain["properties"] = {k: _plain(schema["properties"][k], definitions) for k in names}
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
    except UnicodeEncodeError:
        raise BadCall("an argument holds half of a surrogate pair. Nothing was done.") from None
    except msgspec.ValidationError as error:
        raise BadCall(f"{str(error).replace('`$.', '`')}. Nothing was done.") from None


def _as_meant(name: str, value: Any, wanted: str) -> Any:
    """Put right what models often get wrong, where only one thing can be meant."""
    if wanted == "string" and isinstance(value, int) and not isinstance(value, bool):
        return str(value)
    if wanted not in ("array", "object"):
        return value
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            decoded = msgspec.json.decode(value)
            value = decoded if isinstance(decoded, list if wanted == "array" else dict) else value
    if value in ("", {}, []):
        return None
    match name, value:
        case "until", str():
            return {"pattern": value}
        case "env", dict():
            return {k: json.dumps(v) if isinstance(v, int | float) else v for k, v in value.items()}
        case _, str() if wanted == "array":
            return value.split() or [value]
        case _, int() if wanted == "array":
            return [value]
    return value
