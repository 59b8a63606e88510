"""The engine's link to a keeper on another machine, through the driver."""

from collections.abc import Callable

from msgspec import structs

from brood_engine.cluster.shared.connection import plain
from brood_engine.keepers.launch import Launch, without_secrets
from brood_engine.keepers.link import Link
from brood_keeper.contract import Message
from brood_keeper.platform.usage import Measurement


class RemoteLink(Link):
    def __init__(self, name: str, send: Callable[[str, Message], None], fresh: bool) -> None:
        super().__init__(name, fresh)
        self._send = send
        self._launch: Launch | None = None
        """Kept until the worker has a node, in case it must be sent again."""
        self._stop: Message | None = None

    def send(self, message: Message) -> None:
        if message[0] == "stop":
            self._stop = message
        self._send(self.name, message)

    def _send_start(self, launch: Launch) -> None:
        self._launch = launch
        env = structs.replace(launch.env, environ=without_secrets(launch.env.environ or b""))
        self.send(("start", plain(structs.replace(launch, env=env))))

    async def listeners(self) -> list[tuple[str, int]]:
        answer = await self.ask("listeners")
        return answer if isinstance(answer, list) else []

    async def measure(self) -> Measurement | None:
        answer = await self.ask("measure")
        return Measurement(*answer) if isinstance(answer, tuple) else None

    async def answers_http(self, address: str, port: int, path: str) -> bool:
        return await self.ask("answers_http", address, port, path) is True

    def receive(self, message: Message) -> None:
        if message[0] == "lost":
            self.lose(message[1])
        elif message[0] == "unsent" and self._launch and not self._stop:
            self.resend()
            self.start(self._launch)
        elif message[0] in ("unsent", "unborn"):
            self.known, self.began = True, None
            self.lose("its keeper is gone")
        else:
            super().receive(message)
            if self.report and self.report.pid:
                self._launch = None

    def resend(self) -> None:
        """What was on its way through a driver that has died may not have arrived."""
        self.refuse_questions("the connection to its node broke, perhaps after it acted")
        if self._stop:
            self.send(self._stop)
