"""A keeper alone, driven over its socket with no engine."""

import asyncio
import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import released
from brood_engine.core.model import ProcessEnv
from brood_engine.keepers.forks import Forks
from brood_engine.keepers.launch import Launch, worker_spec
from brood_engine.keepers.pool import Pool
from brood_keeper import contract
from brood_keeper.spool import LITTLE, Spool
from rig import FOREVER, PATIENCE, leaving_no_process, sleepers, until, until_sleeping

ZYGOTE = [sys.executable, "-c", "from brood_keeper import zygote; zygote.main(1024)"]


class Keeper:
    """Forked from a zygote of its own in `home`."""

    def __init__(self, home, zygote=ZYGOTE, path="keepers/k"):
        self.home = home
        for folder in (contract.KEEPERS, contract.OUTPUT):
            (home / folder).mkdir(mode=0o700, parents=True)
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs, socket.socket(socket.AF_UNIX) as listener:
            self.zygote = subprocess.Popen(zygote, stdin=theirs, cwd=home, start_new_session=True)
            listener.bind(f"{home}/keepers/k{contract.UNBORN}")
            listener.listen()
            self._dial(contract.UNBORN)
            socket.send_fds(self._control, [path.encode()], [listener.fileno()])
        _, self.version, self.pid, _ = self.receive()

    def _dial(self, suffix):
        self.socket, self._buffer, self._messages = socket.socket(socket.AF_UNIX), bytearray(), []
        self.socket.settimeout(PATIENCE)
        self.socket.connect(f"{self.home}/keepers/k{suffix}")

    def reconnect(self):
        self.socket.close()
        self._dial(contract.LISTENING)
        return self.receive()

    def close(self):
        self.socket.close()
        self._control.close()

    def send(self, *message):
        self.socket.sendall(contract.pack(message))

    def receive(self):
        while not self._messages:
            data = self.socket.recv(1 << 20)
            assert data, "the keeper hung up"
            self._buffer += data
            self._messages = contract.unpack(self._buffer)
        return self._messages.pop(0)

    def start(self, body, worker=1, environ=b"PATH=/usr/bin:/bin", payload=None, **options):
        options = {"grace": 1.0, "stream_limit": 1 << 30, **options}
        env = ProcessEnv(b"/", environ, 0o022)
        launch = Launch(worker=worker, session="s", body=body, env=env, **options)
        spec = worker_spec(str(self.home), "k", launch)
        spec["command"]["payload"] = payload
        self.send("start", spec)

    def report(self, condition=lambda report: "ended" in report):
        """The next report that meets the condition."""
        while (message := self.receive())[0] != "report" or not condition(message[1]):
            pass
        return message[1]

    def stdout(self, report):
        return stored(self.home / contract.OUTPUT / str(report["worker"]), report["stdout"])


def stored(folder, state):
    """By offset, the runs of bytes in a stream. No file may be there that the state omits."""
    _, inline, segments = state
    runs, end = {0: inline}, len(inline)
    for start, length in segments:
        data = Path(contract.segment_path(folder, "stdout", start)).read_bytes()
        assert len(data) == length and start >= end
        first = max(runs) if start == end else start
        runs[first], end = runs.get(first, b"") + data, start + length
    assert len(list(folder.glob("stdout.*"))) == len(segments)
    return runs


@pytest.fixture
def keeper(home):
    with leaving_no_process(), contextlib.closing(Keeper(home)) as keeper:
        yield keeper
        with contextlib.suppress(OSError):
            keeper.send("stop", 0.0)
        keeper.close()
        assert keeper.zygote.wait(PATIENCE) == 0


def test_it_runs_one_command_after_another(keeper):
    assert keeper.version == contract.VERSION
    for worker in (1, 2):
        keeper.start(f"echo out $BROOD_OWNER; echo err >&2; exit {worker}", worker)

        report = keeper.report()

        assert (report["worker"], report["status"], report["alive"]) == (worker, worker, False)
        assert report["stdout"] == (6, b"out %d\n" % worker, [])
        assert report["stderr"] == (4, b"err\n", [])


def test_it_makes_pwd_true_and_puts_brood_on_the_path(keeper):
    keeper.start(["/usr/bin/env"], environ=b"PWD=/etc\0PATH=/nowhere\0BROOD_HOME=/other")

    lines = keeper.report()["stdout"][1].decode().splitlines()

    assert {"PWD=/", f"PATH=/nowhere:{keeper.home}/bin"} <= set(lines)
    assert [line for line in lines if "BROOD_HOME" in line] == [f"BROOD_HOME={keeper.home}"]


def test_it_greets_the_next_engine_and_leaves_a_record_if_none_comes(keeper, gate):
    keeper.start(f"{gate.wait}; exit 3", announce=True)
    pid = keeper.report(lambda report: "pid" in report)["pid"]

    assert keeper.reconnect()[3]["pid"] == pid

    keeper.socket.close()
    gate.open()
    record = keeper.home / f"keepers/k{contract.ENDED}"
    until(record.exists)
    assert contract.unpack(bytearray(record.read_bytes()))[0][3]["status"] == 3


def test_a_little_stream_is_on_disk_while_it_runs_and_leaves_no_file(keeper, gate):
    keeper.start(f"echo early; {gate.wait}; head -c {LITTLE - 6} /dev/zero")
    backup = keeper.home / "output/1/stdout.0"
    until(lambda: backup.exists() and backup.read_bytes() == b"early\n")
    assert keeper.report(lambda report: report["stdout"][0])["stdout"] == (6, b"early\n", [])

    gate.open()

    assert keeper.report()["stdout"] == (LITTLE, b"early\n".ljust(LITTLE, b"\0"), [])
    assert os.listdir(keeper.home / "output") == []


def test_it_reports_as_output_grows(keeper):
    step = 2 << 20
    keeper.start(f"head -c {10 * step} /dev/zero", report_bytes=step)

    sizes = [0]
    keeper.report(lambda report: sizes.append(report["stdout"][0]) or "ended" in report)

    assert sizes[-1] == 10 * step
    assert max(map(int.__sub__, sizes[1:], sizes)) < 2 * step


def test_a_lower_limit_drops_the_middle_at_once_and_from_then_on(keeper, gate):
    whole, limit = b"".join(b"%d\n" % n for n in range(1, 400_001)), 64 << 10
    keeper.start(f"seq 300000; {gate.wait}; seq 300001 400000", report_bytes=1)
    size = keeper.report(lambda report: report["stdout"][0] == whole.index(b"300001"))["stdout"][0]

    keeper.send("limit", "stdout", limit)

    runs = keeper.stdout(keeper.report(lambda report: len(report["stdout"][2]) > 1))
    assert runs == {0: whole[: limit // 2], size - limit // 2: whole[size - limit // 2 : size]}
    gate.open()
    head, (start, tail) = keeper.stdout(keeper.report()).items()
    assert head == (0, whole[: limit // 2]) and tail == whole[start:]
    assert limit // 4 <= len(tail) <= limit // 2


@pytest.mark.parametrize("seed", range(30))
def test_a_spool_keeps_its_head_and_tail_within_any_series_of_limits(tmp_path, seed):
    chance, limit, written = random.Random(seed), 4 << 20, b""
    spool = Spool(str(tmp_path / "1"), "stdout", limit)
    for _ in range(25):
        if chance.random() < 0.25:
            spool.lower_limit(limit := max(64 << 10, int(limit * chance.random())))
        else:
            spool.append(data := chance.randbytes(int(2 ** chance.uniform(0, 20))))
            written += data

        runs = stored(tmp_path / "1", (spool.size, spool.inline, spool.segments))

        assert all(written[start : start + len(run)] == run for start, run in runs.items())
        assert sum(map(len, runs.values())) <= limit and len(runs) <= 2
        assert runs[0].startswith(written[: limit // 2])
        assert runs[max(runs)].endswith(written[-limit // 4 :])
    spool.close()


def test_a_failed_commands_logger_is_heard_to_the_end(keeper):
    logger = 'while read l; do sleep 0.03; echo "at $l"; done'
    keeper.start(f"exec > >({logger}); seq 20; echo FATAL; exit 1")

    report = keeper.report()

    output = keeper.stdout(report)[0]
    assert output.count(b"\n") == 21 and output.endswith(b" FATAL\n")
    assert report["status"] == 1 and "cut_off" not in report


def test_a_failed_commands_logger_may_compute_in_silence(keeper):
    think = "import time\nwhile time.process_time() < 0.8: pass\nprint(input())"
    keeper.start(f"exec > >({sys.executable} -c '{think}'); echo FATAL; exit 1")

    assert keeper.report()["stdout"][1] == b"FATAL\n"


CHATTER = "perl -e $|=1;{print(1);select($x,$x,$x,.05);redo}"


@pytest.mark.parametrize("holder", [FOREVER, pytest.param(CHATTER, marks=pytest.mark.slow)])
def test_what_holds_a_failed_commands_stream_idly_or_for_ever_is_stopped_and_named(keeper, holder):
    keeper.start(["sh", "-c", '"$@" & exit 1', "sh", *holder.split()])

    report = keeper.report()

    assert [command for _, command in report["cut_off"]] == [holder]
    assert (report["status"], report["alive"], report.get("cause")) == (1, False, None)


def test_left_forgets_a_process_that_is_not_the_keepers_own_child(keeper):
    keeper.start(f"({FOREVER}; exec sleep 800) >/dev/null 2>&1 &")
    (sleeper,) = until(sleepers)
    keeper.send("look", 0)
    keeper.report(lambda report: sleeper.pid in dict(report.get("left", ())))

    sleeper.kill()

    report = keeper.report(lambda report: sleeper.pid not in dict(report["left"]))
    assert len(report["left"]) == 1


def test_a_large_report_arrives_whole_though_the_keeper_is_stopped_and_continued(keeper):
    reply = "import os; os.lseek(3, 0, 2); os.write(3, bytes(8 << 20))"
    keeper.start([sys.executable, "-c", reply], payload=b"")
    keeper.socket.recv(1, socket.MSG_PEEK)  # it has begun, and is too large for the socket

    for number in (signal.SIGSTOP, signal.SIGCONT) * 3:
        os.kill(keeper.pid, number)

    assert keeper.report()["reply"] == bytes(8 << 20)


def test_an_engine_that_reads_nothing_holds_up_no_worker(keeper, tmp_path):
    chatter = "perl -e '$|=1; for (1..3000) { print 1; select($x,$x,$x,.0001) }'"

    keeper.start(f"{chatter}; seq 300000; touch {tmp_path}/done", report_bytes=1)

    until((tmp_path / "done").exists)
    assert keeper.report()["status"] == 0


def test_it_keeps_to_its_folder_when_another_takes_the_name(keeper, gate):
    keeper.start(f"{gate.wait}; seq 10000", announce=True)
    keeper.report(lambda report: "pid" in report)
    moved = keeper.home.rename(keeper.home.with_name("moved"))
    for folder in (contract.KEEPERS, contract.OUTPUT):
        (keeper.home / folder).mkdir(parents=True)

    keeper.socket.close()
    gate.open()

    until((moved / f"keepers/k{contract.ENDED}").exists)
    assert (moved / "output/1/stdout.0").read_text().endswith("\n10000\n")
    assert list(keeper.home.glob("*/*")) == []


def test_a_keeper_that_is_retired_too_soon_leaves_no_orphan(keeper):
    keeper.start(f"setsid {FOREVER} & wait")
    until_sleeping()

    keeper.send("retire")

    until_sleeping(0)


@pytest.mark.slow
def test_the_pool_takes_back_a_keeper_of_the_released_commit(home, tmp_path):
    released.unpack(tmp_path)
    code = (
        f"import sys; sys.path += ['{tmp_path}/engine', '{tmp_path}/protocol']; "
        f"from brood_engine.keeper import zygote; zygote.main(1024, '{home}')"
    )
    with leaving_no_process():
        old = Keeper(home, [sys.executable, "-I", "-S", "-c", code], f"{home}/keepers/k")
        order = dict.fromkeys(("program", "payload", "pty", "memory", "deadline", "merge"))
        order |= {"worker": 7, "argv": [b"sh", b"-c", f"head -1; {FOREVER}".encode()], "cwd": b"/"}
        order |= {"environ": b"", "variables": {}, "umask": 0, "folder": f"{home}/output/7"}
        order |= {"stream_limit": 1 << 20, "stdin": True, "grace": 1.0, "announce": True}
        old.send("start", order)
        assert old.version == 1 and old.report(lambda report: "pid" in report)
        old.close()

        with contextlib.chdir(home):
            report = asyncio.run(_write_and_stop(str(home)))

        assert (report.worker, report.cause, report.stdout.size) == (7, "stopped", 6)
        assert old.zygote.wait(PATIENCE) == 0


async def _write_and_stop(home):
    pool = Pool(home, Forks("zygote", 1024))
    (link,) = await pool.recover(rebooted=False)
    assert await link.ask("write", b"hello\n", False) == 0
    link.limit("stdout", 64 << 10)  # which it does not know, and must survive
    while link.report.stdout.size < 6:
        await link.ask("look")
    link.send(("stop", 1.0))
    while link.report.alive:
        await link.ask("look")
    pool.release(link)
    pool.close()
    return link.report
