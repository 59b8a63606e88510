"""Reading the history of settled workers, a page at a time."""

from __future__ import annotations

from brood._core.client import Client
from brood._core.refusal import Json

_PAGE = 2000


class HistoryReader:
    """The rows that match `filters`, newest id first: up to `limit`, or with None all."""

    def __init__(self, client: Client, filters: Json, limit: int | None) -> None:
        self._client, self._filters, self._left = client, dict(filters), limit

    async def page(self) -> list[Json]:
        """The next rows; none at the end."""
        if self._left == 0:
            return []
        wanted = _PAGE if self._left is None else min(self._left, _PAGE)
        rows: list[Json] = await self._client.call("history", {**self._filters, "limit": wanted})
        if len(rows) < wanted:
            self._left = 0
        else:
            self._left = self._left and self._left - wanted
            self._filters["before"] = rows[-1]["id"]
        return rows
