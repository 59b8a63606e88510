"""Which requests a listener refuses: by their origin, token, journal or size."""

import hmac

from starlette.responses import JSONResponse, Response

from brood_common.text import format_size
from brood_engine.rpc import dispatch
from brood_engine.rpc.service import Service
from brood_protocol.errors import Conflict, InvalidRequest

JOURNAL_HEADER = b"brood-journal"


class Access:
    """The checks of one listener. With a `token`, every route but /health requires it."""

    def __init__(self, service: Service, token: str | None) -> None:
        self.service = service
        self.largest = service.engine.limits.max_request
        self.journal = service.engine.journal.id.encode()
        self._token = token and token.encode()

    def refusal(self, path: str, headers: dict[bytes, bytes]) -> Response | None:
        origin = headers.get(b"origin")
        if origin is not None and origin.partition(b"://")[2] != headers.get(b"host", b"?"):
            self.service.warn("origin", "a request with a foreign Origin")
            return problem(403, "a web page from another origin may not call this engine")
        if self._token and path != "/health":
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if not (
                hmac.compare_digest(token.strip(), self._token) and scheme.lower() == b"bearer"
            ):
                self.service.warn("token", "a request without the right token")
                advice = "send `Authorization: Bearer TOKEN`, with the token in BROOD_HOME/token"
                return problem(401, advice, {"WWW-Authenticate": "Bearer"})
        if headers.get(JOURNAL_HEADER, self.journal) != self.journal:
            conflict = Conflict(
                "the engine's state folder has been replaced, so the ids and keys that this client "
                "knows mean nothing here; connect afresh",
                journal=self.journal.decode(),
            )
            return JSONResponse(dispatch.error_object(conflict), 409)
        return None

    def too_large(self) -> Response:
        refusal = InvalidRequest(
            f"the request is larger than the limit of {format_size(self.largest)}; "
            "put the data in a file, or raise --max-request"
        )
        return Response(dispatch.error_reply(None, refusal), 413, media_type="application/json")


def problem(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse(dispatch.error_object(InvalidRequest(message)), status, headers)
