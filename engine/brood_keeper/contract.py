"""What the engine and a keeper say to each other: marshalled tuples, each behind its length.

To the keeper:

    ("start", order)                  run a command; `orders.start_order` builds the dict
    ("prepare", order)                the first half of `start`, which leaves no trace
    ("go",) or ("abandon",)           the second half, or not
    ("stop", grace)                   end the whole tree
    ("notify",)                       report as soon as there is new output
    ("look", ticket)                  report now, then reply
    ("write", ticket, data, close)    reply with the size of stdout, once all is written
    ("resize", ticket, rows, cols)
    ("signal", ticket, number)
    ("retire",)                       exit

To the engine:

    ("hello", VERSION, pid, report)   first on each connection; the report is None if it has none
    ("report", report)                the worker's whole state; `link.Report` names the fields
    ("reply", ticket, value)          a string is a refusal

A keeper holds its last report until the next `start`, which the engine sends only once the ending
is in the journal. If the engine goes away first, the keeper leaves its `hello` in a file.

Keepers outlive upgrades. Add fields freely; for any other change raise VERSION, and go on
understanding the old one.
"""

from __future__ import annotations

import marshal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


Message = tuple["Any", ...]

VERSION = 1

# A keeper's files are its name and one of these.
UNBORN = ".new"  # its socket, until it exists: so whatever was sent there has not run
LISTENING = ".sock"
DRAFT = ".draft"
ENDED = ".end"

# Fixed, since the next engine may run on another Python. Later formats intern strings as they load.
_MARSHAL_FORMAT = 2


def pack(message: Message) -> bytes:
    data = marshal.dumps(message, _MARSHAL_FORMAT)
    return len(data).to_bytes(4, "little") + data


def unpack(buffer: bytearray) -> list[Message]:
    """Take the whole messages from the front of `buffer`."""
    messages = []
    while buffer and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4], "little")):
        messages.append(marshal.loads(buffer[4:end]))
        del buffer[:end]
    return messages
