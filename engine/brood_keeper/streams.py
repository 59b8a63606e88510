"""A command's descriptors: pipes or a terminal, its output coming out and its input going in."""

from __future__ import annotations

import fcntl
import os
import select
import termios

from brood_keeper.contract import OUTPUT
from brood_keeper.queries import Queries
from brood_keeper.spool import BULK, Spool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from brood_keeper.contract import Response, Spec
    from brood_keeper.platform.spawn import Redirect

_MOST_WAITING_INPUT = 32 << 20
_END_OF_INPUT = b"\x04"
_ENDS_OF_LINE = (b"\n", b"\r", b"\x03", b"\x04", b"\x15")  # with ^C, ^D and ^U
_LONGEST_LINE = 4000  # the kernel drops what is typed on a line after 4095 bytes
_IUTF8 = 0o40000  # so that Backspace erases a whole character
_NO_TICKET = -1

_ready_pipes: list[tuple[int, int]] = []


def prepare_pipes() -> None:
    """While idle, so that the next command does not wait for them."""
    try:
        while len(_ready_pipes) < 2:
            _ready_pipes.append(_new_pipe())
    except OSError:
        pass  # `Streams.open` will say why


def _new_pipe() -> tuple[int, int]:
    ours, theirs = os.pipe()
    os.set_blocking(ours, False)
    return ours, theirs


class Streams:
    def __init__(self, spec: Spec, poller: select.poll, send: Callable[[Response], None]) -> None:
        folder = f"{OUTPUT}/{spec['worker']}"
        self.stdout = Spool(folder, "stdout", spec["stream_limit"])
        self.stderr = Spool(folder, "stderr", spec["stream_limit"])
        self.sources: dict[int, Spool] = {}
        """The descriptors that have not reached their end."""
        self.terminal = -1
        self.input = -1
        self._poller, self._send = poller, send
        self._theirs: list[int] = []
        self._their_input = -1
        self.queries: Queries | None = None
        self._in_line = False
        self._line_length = 0
        """How much the terminal holds of a line that has not been ended."""
        self._writes: list[tuple[int, memoryview, bool, int]] = []

    def open(self, spec: Spec) -> list[Redirect]:
        """What gives the command its descriptors 0 to 2."""
        if spec["pty"]:
            self.terminal, far_end = os.openpty()
            self._theirs.append(far_end)
            os.set_blocking(self.terminal, False)
            self._listen(self.terminal, self.stdout)
            self.queries = Queries()
            modes = termios.tcgetattr(far_end)
            termios.tcsetattr(far_end, termios.TCSANOW, [modes[0] | _IUTF8, *modes[1:]])
            self.input = os.dup(self.terminal)
            termios.tcsetwinsize(self.terminal, spec["pty"])
            # Opening it by name, as a session leader, makes it the controlling terminal.
            return [(0, (os.ttyname(far_end), os.O_RDWR)), (1, 0), (2, 0)]
        out = self._pipe_into(self.stdout)
        err = out if spec["merge"] else self._pipe_into(self.stderr)
        redirects: list[Redirect] = [(1, out), (2, err)]
        if spec["stdin"]:
            self._their_input, self.input = os.pipe()
            os.set_blocking(self.input, False)
            redirects.append((0, self._their_input))
        return redirects

    def close_command_input(self) -> None:
        if self._their_input >= 0:
            os.close(self._their_input)

    def close_command_outputs(self) -> None:
        """Close our copies of the command's ends.

        While the command runs they keep a terminal up, and spare us a wake-up as each pipe ends.
        """
        while self._theirs:
            os.close(self._theirs.pop())

    def pull(self, source: int) -> int:
        """Move some of what is waiting, and say how much."""
        spool = self.sources[source]
        before = spool.size
        try:
            if self.queries:
                moved = len(data := os.read(source, 65536))
                spool.append(self.queries.take_from(data, before))
            else:
                moved = spool.pull(source)
        except BlockingIOError:
            return 0
        except OSError:  # a terminal that was hung up from inside
            moved = 0
        if not moved:
            self.end(source)
        elif before < BULK // 4 <= spool.size and source != self.terminal:
            try:
                fcntl.fcntl(source, fcntl.F_SETPIPE_SZ, BULK)
            except OSError:
                pass  # the user's quota of pipe pages is spent, or the sandbox has one size
        return moved

    def drain(self) -> int:
        """Move all that was written before now, without being held by a writer that goes on."""
        total = 0
        for source, _ in self._poller.poll(0):
            enough = total + BULK
            while source in self.sources and total < enough and (moved := self.pull(source)):
                total += moved
        return total

    def end(self, source: int) -> None:
        self._poller.unregister(source)
        del self.sources[source]
        os.close(source)
        if source == self.terminal:
            self.terminal = -1

    def close(self) -> None:
        for source in [*self.sources]:
            self.end(source)
        self.close_command_outputs()
        self._close_input("it ended before it read this input")

    def finish(self) -> None:
        """Take the last of the output."""
        self.drain()
        self.stdout.finish()
        self.stderr.finish()

    def write(self, ticket: int, data: bytes, close: bool) -> None:
        if self.input < 0:
            self._reply(ticket, "its input is closed")
        elif sum(len(write[1]) for write in self._writes) > _MOST_WAITING_INPUT:
            self._reply(ticket, "it has not read the 32 MiB of input that are already waiting")
        else:
            self._in_line = data[-1:] not in b"\n\r\x03\x04" if data else self._in_line
            if close and self.terminal >= 0:
                # In the middle of a line, the first end-of-file character only sends the line.
                data += _END_OF_INPUT * (2 if self._in_line else 1)
                close = self._in_line = False
            self.drain()
            self._queue(ticket, data, close)

    def answer(self, serial: int, data: bytes) -> None:
        """To a query. A program that reads no input gets no more answers, so none pile up."""
        is_wanted = self.queries and self.queries.mark_answered(serial)
        if is_wanted and self.input >= 0 and len(self._writes) < 64:
            self._queue(_NO_TICKET, data, False)

    def _queue(self, ticket: int, data: bytes, close: bool) -> None:
        self._writes.append((ticket, memoryview(data), close, self.stdout.size))
        self._poller.register(self.input, select.POLLOUT)
        self.push()

    def push(self) -> None:
        """Write as much of the waiting input as the command has room for."""
        while self._writes:
            ticket, data, close, size = self._writes[0]
            try:
                data = data[self._type(data) if self.queries else os.write(self.input, data) :]
            except BlockingIOError:
                return
            except (OSError, termios.error):
                self._close_input("it has closed its input")
                return
            if data:
                self._writes[0] = (ticket, data, close, size)
                return
            del self._writes[0]
            self._reply(ticket, size)
            if not self._writes:
                self._poller.unregister(self.input)
            if close:
                self._close_input("its input is closed")

    def _type(self, data: memoryview) -> int:
        """Write some to the terminal, and say how much.

        Before a line gets too long for the kernel, an end-of-file character hands what there is of
        it to the program. In the middle of a line it does only that.
        """
        if not termios.tcgetattr(self.input)[3] & termios.ICANON:
            self._line_length = 0
            return os.write(self.input, data)
        if self._line_length >= _LONGEST_LINE and bytes(data[:1]) not in (b"", *_ENDS_OF_LINE):
            os.write(self.input, _END_OF_INPUT)
            self._line_length = 0
        piece = bytes(data[: max(_LONGEST_LINE - self._line_length, 1)])
        count = os.write(self.input, piece)
        ended = max(piece.rfind(end, 0, count) for end in _ENDS_OF_LINE) + 1
        self._line_length = count - ended if ended else self._line_length + count
        return count

    def _reply(self, ticket: int, value: int | str) -> None:
        if ticket != _NO_TICKET:
            self._send(("reply", ticket, value))

    def _close_input(self, refusal: str) -> None:
        if self._writes:
            self._poller.unregister(self.input)
        while self._writes:
            self._reply(self._writes.pop(0)[0], refusal)
        if self.input >= 0:
            os.close(self.input)
            self.input = -1

    def _pipe_into(self, spool: Spool) -> int:
        ours, theirs = _ready_pipes.pop() if _ready_pipes else _new_pipe()
        self._theirs.append(theirs)
        self._listen(ours, spool)
        return theirs

    def _listen(self, source: int, spool: Spool) -> None:
        self.sources[source] = spool
        self._poller.register(source, select.POLLIN)
