"""The bundled clients under a tight disk limit, while clients are killed and keepers stopped."""

import contextlib
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

import brood
from cli_rig import finish, running
from faults import output_on_disk
from rig import named, until
from work import Maker, check_ledger, numbers

CLIENTS = 3
LIMIT = 24 << 20  # room for one large result of each client
SLACK = 16 << 20


class User(Maker):
    def __init__(self, engine, name, folder, seed):
        super().__init__(name, folder, seed)
        self.engine, self.env = engine, {**engine.env, "BROOD_SESSION": name}
        self.session = brood.session(name, home=engine.home, grace=0.1).__enter__()
        self.results = self.bytes = self.interruptions = 0

    def work(self, jobs):
        kinds = [self.run, self.spawn_and_await, self.par, self.capture, self.value, self.interrupt]
        for _ in range(jobs):
            self.random.choices(kinds, [2, 2, 1, 3, 2, 4])[0]()
        # What an interrupted client had started must end without anybody's help.
        until(lambda: all(row.settled for row in self.session.workers()), "abandoned work to end")
        with contextlib.suppress(brood.UnobservedFailures):
            self.session.close()

    def large(self, most=900_000):
        lines = self.random.choice([10, most // 20, most])
        body, name = self.signed(f"seq {lines}", self.must_run)
        return f"{body}; echo {name}", f"{numbers(lines)}{name}\n".encode()

    def check(self, given, due):
        assert given == due, f"{len(given)} bytes that end {given[-40:]!r}, not {due[-40:]!r}"
        self.results += 1
        self.bytes += len(given)

    def cli(self, *args, **options):
        done = self.engine.cli(*args, env=self.env, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def run(self):
        body, due = self.large()
        self.check(self.cli("run", body), due)

    def spawn_and_await(self):
        body, due = self.large()
        self.check(self.cli("await", self.session.spawn(body).id), due)

    def par(self):
        bodies, due = zip(*(self.large(300_000) for _ in range(3)), strict=True)
        self.check(self.cli("par", input="\n".join(bodies).encode()), b"".join(due))

    def capture(self):
        body, due = self.large()
        self.check(self.session.capture(body).stdout, due)

    def value(self):
        names, size = [next(self.names) for _ in range(2)], self.random.choice([10, 3 << 20])
        values = self.session.par([brood.call(str.rjust, name, size) for name in names])
        self.check("".join(values), "".join(name.rjust(size) for name in names))

    def interrupt(self):
        """At any instant from before the client has loaded until after it has finished."""
        ends_by_itself = self.random.random() < 0.5
        body = self.signed("seq 20000", self.may_run)[0] if ends_by_itself else self.endless()
        args = self.random.choice([["run", body], ["first-of", body, self.endless()]])
        with running(self.env, *args) as client:
            time.sleep(self.random.uniform(0, 0.5) ** 2)
            client.send_signal(self.random.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]))
            status, stdout, _ = finish(client)
        assert numbers(20000).encode().startswith(stdout)
        if status == 0:
            self.check(stdout, numbers(20000).encode())
        self.interruptions += 1


def stop_and_continue(dice, enough):
    """Gives how many times it stopped a keeper or the zygote."""
    count = 0
    while not enough.wait(dice.uniform(0, 0.2)):
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            process = dice.choice(named("brood-zygote") + named("brood-keeper"))
            process.suspend()
            count += 1
            if dice.random() < 0.7:  # or else its parent must
                time.sleep(dice.uniform(0, 0.2))
                process.resume()
    return count


def accidents(engine, folder, options):
    engine.flags = "--max-output", str(LIMIT)
    engine.start(stderr=subprocess.DEVNULL)
    users = [User(engine, f"u{number}", folder, options.seed) for number in range(CLIENTS)]
    enough = threading.Event()
    with ThreadPoolExecutor(CLIENTS + 1) as threads:
        stops = threads.submit(
            stop_and_continue, Maker("stops", folder, options.seed).random, enough
        )
        try:
            list(threads.map(User.work, users, [max(options.workers // 25, 1)] * CLIENTS))
        finally:
            enough.set()
    until(lambda: output_on_disk(engine.home) <= LIMIT + SLACK, "output to be within its limit")
    until(lambda: engine.call("engine.info")["live"] == 0, "all work to end")
    return {
        "commands run, each once": check_ledger(folder, users),
        "results checked": sum(user.results for user in users),
        "bytes checked": sum(user.bytes for user in users),
        "clients interrupted or killed": sum(user.interruptions for user in users),
        "keepers and zygotes stopped": stops.result(),
    }
