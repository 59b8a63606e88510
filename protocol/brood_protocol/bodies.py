"""What a worker runs."""

import os
from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct, structs


class Base64(Struct, frozen=True, forbid_unknown_fields=True):
    """An argument, path or environment value that is not UTF-8."""

    base64: bytes


Text: TypeAlias = str | Base64


def to_bytes(text: Text) -> bytes:
    return text.encode() if isinstance(text, str) else text.base64


def to_text(value: str | bytes | os.PathLike[str]) -> Text:
    """The form in which to send an argument, a path or an environment value."""
    raw = os.fsencode(value)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return Base64(raw)


def refuse_nul(what: str, text: Text) -> None:
    if "\0" in text if isinstance(text, str) else b"\0" in text.base64:
        raise ValueError(f"{what} holds a NUL character, which no process can be given; remove it")


class _Body(Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True, omit_defaults=True):
    pass


class ShellBody(_Body, frozen=True, tag="shell"):
    """The long form of a string body, for a shell command that is not UTF-8."""

    command: Text


class PythonBody(_Body, frozen=True, tag="python"):
    """A Python call in a process of its own. Give `function` or `pickle`."""

    function: Annotated[str, Meta(description="`package.module:name`")] | None = None
    pickle: (
        Annotated[bytes, Meta(description="A pickled callable; of several pickles, the last.")]
        | None
    ) = None
    args: list[Any] | None = None
    kwargs: dict[str, Any] | None = None
    python: Annotated[Text, Meta(description="The interpreter; default: the engine's.")] | None = (
        None
    )
    path: Annotated[list[Text], Meta(description="Put in front of `sys.path`.")] | None = None
    name: Annotated[str, Meta(description="What rows call a pickled body.")] | None = None
    preload: (
        Annotated[list[str], Meta(description="Modules to import once, for all such bodies.")]
        | None
    ) = None
    like: (
        Annotated[
            int,
            Meta(
                ge=0,
                description="In a par, an index into its `shared`. That entry gives the fields "
                "that this body leaves out, and the start of its `pickle`.",
            ),
        ]
        | None
    ) = None

    def __post_init__(self) -> None:
        if self.function is not None and not all(self.function.partition(":")):
            raise ValueError("`function` must read like 'package.module:name'")
        refuse_nul("`python`", self.python or "")
        check_preload(self.preload or [])


Shared: TypeAlias = Annotated[
    list[PythonBody], Meta(description="What its Python bodies have in common; see their `like`.")
]


def with_shared(body: "Body", shared: list[PythonBody] | None) -> "Body":
    """A body of a par as it would be written by itself."""
    if not isinstance(body, PythonBody) or body.like is None or not shared:
        return body
    common = shared[body.like]
    pairs = zip(structs.astuple(body), structs.astuple(common), strict=True)
    whole = PythonBody(*(theirs if own is None else own for own, theirs in pairs))
    pickle = None if whole.function else (common.pickle or b"") + (body.pickle or b"")
    return structs.replace(whole, pickle=pickle, like=None)


def check_preload(modules: list[str]) -> None:
    for module in modules:
        if not all(module.split(".")) or not module.isprintable() or {*module} & {*" ,/:"}:
            raise ValueError(
                f"`preload` holds {module!r:.60}, which is no module's name; "
                'list them like ["pandas", "my.module"]'
            )


class ParBody(_Body, frozen=True, tag="par"):
    """Runs `bodies` through a sliding window; bytes and values come in input order."""

    bodies: "list[Body]"
    jobs: (
        Annotated[
            int,
            Meta(
                ge=-(2**31),
                le=2**31,
                description="0 or less: all at once. Default: the CPU count, or with a `pool` 0.",
            ),
        ]
        | None
    ) = None
    keep_going: bool | None = None
    titles: Annotated[list[str], Meta(description="One for each body.")] | None = None
    open: Annotated[bool, Meta(description="More bodies follow, by `par.add`.")] | None = None
    shared: Shared | None = None

    def __post_init__(self) -> None:
        check_bodies(self.bodies, self.titles, self.shared)


class FirstOfBody(_Body, frozen=True, tag="first_of"):
    """Races `bodies`, and ends as the first to settle did."""

    bodies: "list[Body]"

    def __post_init__(self) -> None:
        if not self.bodies:
            raise ValueError("first_of needs at least one body")
        check_bodies(self.bodies, None, None)


FanBody: TypeAlias = ParBody | FirstOfBody
Command: TypeAlias = str | list[Text] | ShellBody
Body: TypeAlias = str | list[Text] | ShellBody | PythonBody | ParBody | FirstOfBody


def check_title(title: str | None) -> None:
    if title is not None and (not title.strip() or title.splitlines() != [title] or "\0" in title):
        raise ValueError("`title` must be one non-empty line, with no NUL character")


def check_bodies(bodies: list[Body], titles: list[str] | None, shared: Shared | None) -> None:
    if titles is not None and len(titles) != len(bodies):
        raise ValueError(
            f"there are {len(titles)} `titles` for {len(bodies)} bodies; give one each"
        )
    for title in titles or ():
        check_title(title)
    for body in bodies:
        check_body(body, shared)
        if isinstance(body, ParBody) and body.open:
            raise ValueError("a par inside another body cannot be `open`; spawn it by itself")


def check_body(body: Body, shared: Shared | None = None) -> None:
    """Raise ValueError for a body that could not be run. `shared` is that of the par it is in."""
    if isinstance(body, PythonBody):
        if body.like is not None and body.like >= len(shared or ()):
            raise ValueError(f"`like` is {body.like}, and no par around it has such a `shared`")
        common = shared[body.like] if shared and body.like is not None else body
        is_pickled = body.pickle is not None or common.pickle is not None
        if bool(body.function or common.function) == is_pickled:
            raise ValueError("a python body needs exactly one of `function` and `pickle`")
    elif isinstance(body, list):
        if not body:
            raise ValueError('the argv is empty; name a program, as in ["make", "-j8"]')
        for argument in body:
            refuse_nul("an argument", argument)
    elif isinstance(body, str | ShellBody):
        command = body if isinstance(body, str) else body.command
        refuse_nul("the command", command)
        if not to_bytes(command).strip():
            raise ValueError("the command is empty; give one to run")
