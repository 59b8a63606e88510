"""A worker's terminal acts as xterm does: its screen, its keys, its answers and long input."""

import hashlib
import random
import sys
from types import SimpleNamespace

import pytest

from brood_engine.terminal import keys, replay
from brood_engine.terminal.emulator import Emulator
from brood_keeper.queries import Queries
from brood_protocol.errors import InvalidParams
from rig import FOREVER, until

RAW = "stty raw -echo"


def shown(emulator):
    return "\n".join(map(emulator.line, range(emulator.lines))).rstrip("\n")


def fed(*pieces, rows=4, cols=10):
    emulator = Emulator(rows, cols)
    for piece in pieces:
        list(emulator.feed(piece))
    return emulator


SCREENS = {
    "wrapping and scrolling": ("a\r\nb\r\nc\r\n0123456789xy", "b\nc\n0123456789\nxy"),
    "the alternate screen": ("$ vim\x1b[?1049h\x1b[Htext\x1b[?1049l!", "$ vim!"),
    "scrolling a region": ("a\r\nb\r\nc\r\nd\x1b[2;3r\x1b[S", "a\nc\n\nd"),
    "scrolling back": ("a\r\nb\x1b[2T", "\n\na\nb"),
    "deleting a line above blank ones": ("a\x1b[M", ""),
    "a repeated character": ("-\x1b[4b|", "-----|"),
    "line drawing": ("\x1b(0lqk\x1b(Bq", "┌─┐q"),
    "a cursor restored twice": ("a\x1b[sb\x1b[uc\x1b[ud", "ad"),
    "escapes that draw nothing": (
        "a\x1bP+q54\x1b\\\x1b[>4;2m\x1b[?u\x1b[4:3m\x1b[2 q\x1b]0;t\ab",
        "ab",
    ),
    "wide characters and accents": ("日e\u0301\u200d\ufe0fx", "日éx"),
    "half a wide character": ("日本\rx\x1b[4Gy", "x  y"),
    "a wide character at the edge": ("012345678日", "012345678\n日"),
}


@pytest.mark.parametrize("case", SCREENS)
def test_the_screen_is_xterms_wherever_the_output_is_cut(case):
    data, expected = SCREENS[case][0].encode(), SCREENS[case][1]
    for cut in range(len(data)):
        assert shown(fed(data[:cut], data[cut:])) == expected


def test_no_output_breaks_the_emulator():
    rng = random.Random(15)
    pieces = [
        *"\x1b\x1b[[?;;0169\r\n\t\b\x0e日\u0301x@ABCDEFGHJKLMPSTXZ`abcdefghlrsu78(#]\a",
        "\x1b[",
    ]
    pieces += [
        "\x1b[?6h",
        "\x1b[?1049h",
        "\x1b[?1049l",
        "\x1b[2;3r",
        "\x1b[4h",
        "\x1b[?7l",
        "\x1b[99",
    ]
    for _ in range(200):
        emulator = Emulator(4, 10)
        for _ in range(4):
            list(emulator.feed("".join(rng.choices(pieces, k=60)).encode()))
            emulator.set_size(rows := rng.randint(1, 6), cols := rng.randint(1, 12))
            assert 0 <= emulator.position[0] < rows and 0 <= emulator.position[1] < cols
            assert all(len(emulator.line(row).replace("\u0301", "")) <= cols for row in range(rows))


def replayed(data):
    made = replay.Replay(4, 10)
    list(made.advance(lambda at, n: (at, data[at : at + n]), len(data), ()))
    return made.emulator


def test_a_replay_that_runs_out_of_time_draws_nothing_out_of_place(monkeypatch):
    monkeypatch.setattr(replay, "time", SimpleNamespace(thread_time=lambda: next(clock, 1.5)))
    for padding in range(10):
        clock = iter([0, 0])
        frames = b"".join(b"\x1b[2;1Ha\r\n%d" % n for n in range(1000, 4000))

        assert shown(replayed(b"title" + frames + b"\0" * padding)) == "title\na\n3999"


def test_skipping_ahead_gives_the_same_screen_as_feeding_everything():
    rng = random.Random(15)
    log = b"".join(b"line %d\r\n" % n for n in range(1800))
    pieces = [log, b"\x1b[H\x1b[2Jclear", b"\x1b[?1049h\x1b[Halt", b"\x1b[?1049l", b"\x1b[?1h"]
    pieces += [b"\x1b[2;2Hx", b"\x1b[Aup", b"\x1b[?1l"]
    for _ in range(12):
        data = b"".join(rng.choices(pieces, k=6))
        skipping, whole = replayed(data), fed(data)

        for view in (shown, lambda e: (e.position, e.application_cursor)):
            assert view(skipping) == view(whole)


def lines(engine, worker):
    return [line for line in engine.call("screen", id=worker)["lines"] if line]


def test_the_screen_is_the_same_after_a_resize_a_restart_and_the_end(engine):
    body = "stty -echo; echo 0123456789ab; read; printf '0123456789ab\\e[1;99H|'; read"
    worker = engine.spawn(body, pty={"rows": 5, "cols": 10})
    engine.until_output(worker, "ab")
    engine.call("resize", id=worker, rows=4, cols=14)
    engine.call("write", id=worker, keys=["Enter"])
    engine.until_output(worker, "|")
    before = engine.call("screen", id=worker)

    assert before["lines"] == ["0123456789   |", "ab", "0123456789ab", ""]
    assert (before["cursor"], before["full_screen"]) == ({"row": 0, "col": 13}, True)
    engine.call("cancel", id=worker)
    engine.restart()
    assert engine.call("screen", id=worker) == before


@pytest.mark.slow
def test_the_screen_and_the_mode_are_right_after_a_flood(engine):
    worker = engine.spawn(f"printf '\\e[?1h'; seq 400000; {RAW}; echo end; cat -v", pty={"rows": 3})
    engine.call("wait_for", id=worker, pattern="end", offset=3_000_000)

    assert lines(engine, worker) == ["400000", "end"]
    assert not engine.call("screen", id=worker)["full_screen"]
    at = engine.call("write", id=worker, keys=["Up"])["next"]
    assert engine.call("wait_for", id=worker, pattern=".+A", offset=at)["match"] == "^[OA"


def test_what_has_no_screen_or_is_no_key_is_refused(engine):
    piped, huge = engine.spawn(FOREVER, stdin=True), engine.spawn("cat", pty={"cols": 10_000})

    assert "no terminal" in engine.refusal("screen", id=piped).message
    assert "no terminal" in engine.refusal("write", id=piped, keys=["Up"]).message
    assert "resize it" in engine.refusal("screen", id=huge).message
    assert "not a key" in engine.refusal("write", id=huge, data="x", keys=["Dwon"]).message
    assert engine.call("read", id=huge)["size"] == 0


def test_each_name_sends_what_xterm_does():
    sent = {"q": "q", "-": "-", "^": "^", "é": "é", "ENTER": "\r", "C-c": "\x03", "ctrl+D": "\x04"}
    sent |= {"^[": "\x1b", "C-Space": "\0", "M-x": "\x1bx", "S-Tab": "\x1b[Z", "F1": "\x1bOP"}
    sent |= {"F12": "\x1b[24~", "page_up": "\x1b[5~", "C-Left": "\x1b[1;5D", "ArrowUp": "\x1b[A"}

    assert {name: keys.parse(name).normal.decode() for name in sent} == sent
    for name in ("", "hello", "C-", "C-é", "F13", "C-ß", "C-" * 100_000):
        with pytest.raises(InvalidParams):
            keys.parse(name)


def test_keys_follow_the_programs_mode_and_keep_their_order(engine):
    body = f"{RAW}; printf 'one\\e[?1h'; head -c 5 | cat -v; printf '\\e[?1l two'; cat -v"
    worker, socket = engine.spawn(body, pty={}), engine.websocket()
    engine.until_output(worker, "one\x1b[?1h")

    socket.send("write", id=worker, data="a", keys=["Down"])
    socket.call("write", id=worker, data="b")
    engine.until_output(worker, "two")
    engine.call("write", id=worker, keys=["Down"])

    until(lambda: lines(engine, worker) == ["onea^[OBb two^[[B"], "the keys")


def test_queries_are_answered_in_order_and_are_not_in_the_output(engine, gate):
    ask = r"printf 'ab\e[6n\e]11;?\a\e[5;7H\e[6n\e[18t\e[c'"
    worker = engine.spawn(f"{RAW}; {gate.wait}; {ask}; head -c 53 | cat -v", pty={})
    engine.kill()  # they wait for the next engine
    gate.open()
    engine.start()

    assert engine.call("await", id=worker)["stdout"]["data"] == (
        "ab\x1b[5;7H^[[1;3R^[]11;rgb:0000/0000/0000^G^[[5;7R^[[8;24;80t^[[?1;2c"
    )


def test_a_query_is_seen_once_wherever_a_read_cuts_it():
    data = b"a\x1b[6nb\x1b]10;?\x1b\\\x1b[6n"
    for cut in range(len(data) + 1):
        queries = Queries()
        kept = queries.take_from(data[:cut], 0)
        kept += queries.take_from(data[cut:], len(kept))

        assert b"".join(text for _, _, text in queries.waiting) == data[1:].replace(b"b", b"")
        assert shown(fed(kept)) == "ab"


@pytest.mark.slow
def test_a_program_that_asks_without_end_and_never_reads_is_not_held_up(engine):
    body = f"{RAW}; yes $'\\e[6n' | head -n 50000; echo done"

    assert engine.stdout(body, pty={}).endswith("done\n")


@pytest.mark.parametrize(
    "reader",
    [
        "head -n 4",
        "for n in 1 2 3 4; do read -r l; echo $l; done",
        f"{sys.executable} -c 'for _ in range(4): print(input())' | cat",
    ],
    ids=["head", "read", "input"],
)
def test_a_line_of_any_length_arrives_whole(engine, reader):
    text = "".join(f"{'é' * (n // 2)}{'x' * (n % 2)}\n" for n in (4000, 4001, 4096, 30_000))
    worker = engine.spawn(f"stty -echo; echo ready; {{ {reader}; }} | md5sum", pty={})
    engine.until_output(worker, "ready")

    for start in range(0, len(text), 7001):
        engine.call("write", id=worker, data=text[start : start + 7001])

    assert (
        hashlib.md5(text.encode()).hexdigest() in engine.call("await", id=worker)["stdout"]["data"]
    )
