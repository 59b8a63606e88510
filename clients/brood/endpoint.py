"""Which engine this process talks to, and in which session."""

import os

from brood_common.home import KEEPER, SCOPE, SOCKET, find_home


class Unreachable(ConnectionError):
    """No engine answers, and retrying is of no use."""


class Endpoint:
    """One engine: at `url` with a `token`, or else on the socket in `home`."""

    def __init__(
        self, home: str | None = None, url: str | None = None, token: str | None = None
    ) -> None:
        self.home = os.path.abspath(home) if home else find_home()
        self.url = url or (None if home else os.environ.get("BROOD_URL")) or None
        self.token = (token or os.environ.get("BROOD_TOKEN", "")).strip()
        self.socket = os.path.join(self.home, SOCKET)
        self.address = self.url or self.home
        self.autostart = not self.url and os.environ.get("BROOD_AUTOSTART") != "0"
        self.in_worker = os.environ.get(KEEPER, "").partition(":")[2] == self.address
        self.reached = False
        """Whether a connection was ever made. From then on, a failure means a lost engine."""
        self.journal: str | None = None
        """The id of the journal first found there, which every request names; None until then."""

    def headers(self) -> dict[str, str]:
        """What to send with every request and WebSocket handshake."""
        headers = {"Brood-Journal": self.journal} if self.journal else {}
        if self.url and self.token:
            if not (self.token.isascii() and self.token.isprintable()):
                raise Unreachable("BROOD_TOKEN is not a token; copy the engine's `token` file")
            headers["Authorization"] = f"Bearer {self.token}"
        return headers

    def note_response(self, journal: str | None) -> None:
        """Take the `Brood-Journal` header of a response. The first one holds for good."""
        self.reached, self.journal = True, self.journal or journal or ""

    def scope(self, session: str | None = None) -> tuple[str | None, int | None]:
        """The session and owner of the workers that this process starts, given its `session`."""
        named, owner = os.environ.get("BROOD_SESSION", ""), os.environ.get("BROOD_OWNER", "")
        given = os.environ.get(SCOPE, "").split(":", 2)
        given_session, given_owner, address = given if len(given) == 3 else (named, "", "")
        foreign = address not in ("", self.address)
        if foreign and named == given_session:
            named = ""
        session = session or named
        if owner == given_owner and (foreign or session != given_session):
            owner = ""
        if owner and not owner.isdecimal():
            raise ValueError(f"BROOD_OWNER is {owner!r}; unset it, or give a worker's id")
        return session or None, int(owner) if owner else None
