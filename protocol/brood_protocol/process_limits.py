"""The kernel's limits on a process, which a worker takes from its caller."""

from typing import Annotated

from msgspec import Meta, Struct


class ProcessLimits(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A caller's resource limits and scheduling priority."""

    nice: Annotated[int, Meta(ge=-20, le=19)] | None = None
