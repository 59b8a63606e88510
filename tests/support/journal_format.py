"""The types of all that the journal stores, in a form that can be saved and compared."""

from msgspec import inspect

from brood_engine.core.model import IdempotencyRecord, Session, ShellState
from brood_engine.core.streams import Source
from brood_engine.journal.records import BodiesRecord, WorkerRecord
from brood_protocol.data import Child
from brood_protocol.events import Event

STORED = WorkerRecord, BodiesRecord, Session, ShellState, IdempotencyRecord, Source, Child, Event


def describe_records():
    """For each struct, its fields and their types."""
    structs = {}

    def name_of(kind):
        match kind:
            case inspect.Metadata():
                return name_of(kind.type)
            case inspect.UnionType():
                return " | ".join(sorted(map(name_of, kind.types)))
            case inspect.LiteralType():
                return " | ".join(sorted(map(repr, kind.values)))
            case inspect.CollectionType():
                return f"[{name_of(kind.item_type)}]"
            case inspect.TupleType():
                return f"({', '.join(map(name_of, kind.item_types))})"
            case inspect.DictType():
                return f"{{{name_of(kind.value_type)}}}"
            case inspect.StructType():
                return add(kind)
        return type(kind).__name__.removesuffix("Type").lower()

    def add(struct):
        name = struct.cls.__name__ + (f" {struct.tag}" if struct.tag else "")
        if name not in structs:
            fields = structs[name] = {}
            for place, field in enumerate(struct.fields):
                key = f"{place} {field.name}" if struct.array_like else field.encode_name
                fields[key] = ("" if field.required else "optional ") + name_of(field.type)
        return name

    for kind in inspect.multi_type_info(STORED):
        name_of(kind)
    return structs
