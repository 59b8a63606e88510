"""The end of one worker's output, as `top` shows it on a whole screen."""

from brood._core.refusal import Json
from brood.cli.client import Client, Refused, explain
from brood.cli.table import Styled, clip, format_line
from brood_common.text import format_size, printable

_LAST_BYTES = 256 << 10


class OutputView:
    """It follows the output while it is scrolled to the end."""

    def __init__(self, client: Client, row: Json) -> None:
        self._client, self.row = client, row
        self._sources = ["screen", "stdout"] if row.get("pty") else ["stdout", "stderr"]
        self._text: list[str] = []
        self._about = ""
        self._from_end = 0
        self.refresh()
        if not self._text:
            self.switch()
        if not self._text:
            self.switch()

    def switch(self) -> None:
        self._sources.reverse()
        self._from_end = 0
        self.refresh()

    def scroll(self, lines: int) -> None:
        self._from_end = max(self._from_end - lines, 0)

    def refresh(self) -> None:
        if self._from_end:
            return
        worker, source = self.row["id"], self._sources[0]
        try:
            if source == "screen":
                self._text, self._about = self._client.call("screen", id=worker)["lines"], source
                return
            chunk = self._client.call(
                "read", id=worker, stream=source, offset=-_LAST_BYTES, encoding="clean"
            )
        except Refused as refusal:
            self._text, self._about = [], explain(refusal)
            return
        part = f"the last {format_size(_LAST_BYTES)} of " if chunk["size"] > _LAST_BYTES else ""
        self._about = f"{source}, {part}{format_size(chunk['size'])}"
        self._text = chunk["data"].removesuffix("\n").split("\n") if chunk["data"] else []

    def lines(self, height: int, width: int) -> list[str]:
        """A heading, and then output. Long lines are wrapped."""
        wrapped: list[str] = []
        room = height - 1
        for line in reversed(self._text):
            wrapped += reversed(_wrap(printable(line.expandtabs()), width))
            if len(wrapped) >= self._from_end + room:
                break
        self._from_end = max(min(self._from_end, len(wrapped) - room), 0)
        title = Styled(f"{self.row['id']} {self.row['title']}"[: width // 2], "bold")
        heading = format_line([title, Styled(self._about, "dim")], width)
        return [heading, *reversed(wrapped[self._from_end : self._from_end + room])]


def _wrap(line: str, width: int) -> list[str]:
    parts, at = [], 0
    while at < len(line):
        parts.append(clip(line[at : at + width], width, mark="") or line[at])
        at += len(parts[-1])
    return parts or [""]
