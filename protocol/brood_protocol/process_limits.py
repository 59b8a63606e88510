"""The kernel's limits on a process, which a worker takes from its caller."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

_Resource: TypeAlias = Literal[
    "as", "core", "cpu", "data", "fsize", "memlock", "msgqueue", "nice", "nofile", "nproc",
    "rtprio", "rttime", "sigpending", "stack",
]  # fmt: skip
_Amount: TypeAlias = Annotated[int, Meta(ge=0, le=2**63 - 1)] | None
_Resources: TypeAlias = Annotated[
    dict[_Resource, tuple[_Amount, _Amount]],
    Meta(description="Soft and hard limits, as for `setrlimit`; null is unlimited."),
]
_Cpus: TypeAlias = Annotated[
    str, Meta(pattern="^[0-9a-f]{1,2048}$", description="A mask in hex, as for `taskset`.")
]


class ProcessLimits(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A caller's resource limits and scheduling priority. What is left out is the engine's."""

    resources: _Resources | None = None
    nice: Annotated[int, Meta(ge=-20, le=19)] | None = None
    scheduler: Literal["other", "batch", "idle"] | None = None
    cpus: _Cpus | None = None
