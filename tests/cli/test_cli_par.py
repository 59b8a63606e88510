"""`brood par`."""

import base64
import os
import subprocess

import pytest

from brood.cli.failure import Failure
from brood.cli.template import Template
from cli_rig import effects, finish, rows, running
from programs import fails_until
from rig import PATIENCE, named, until

ITEMS = [
    b"2",
    b"it's",
    b"$(touch x)",
    b"`touch x`",
    b"-n",
    b'a  "b" *',
    b"\\",
    b"{}",
    b"caf\xc3\xa9",
    b"\xff",
]


def raw(text):
    return text.encode() if isinstance(text, str) else base64.b64decode(text["base64"])


@pytest.mark.parametrize(
    "template",
    [
        ["printf '<%s>' {}"],
        ["printf '<%s>' '{}'"],
        ['printf "<%s>" "{}"'],
        ["printf %s '<{}>'"],
        ["printf %s $'\\x3c{}\\x3e'"],
        ["printf '<%s>'"],
        ["printf '<%s>' {}>&1"],
        ['x="<"; printf %s "$x{}>"'],
        ["printf %s \"<$(printf %s '{}')>\""],
        ['printf %s "<$(printf %s "{}")>"'],
        ['printf %s "<`printf %s {}`>"'],
        ["(: $((1 << (2))) \\' \"'\"); printf '<%s>' {}"],
        ["# it's {}\nprintf '<%s>' {}"],
        ["tr -d '\\n' <<END\n<{}>\nEND"],
        [": <<'END'\nit's\nEND\nprintf '<%s>' {}"],
        ["tr -d '\\n' <<< '<'{}'>'"],
        ["printf", "%s", "<{}>"],
        ["printf", "<%s>"],
        ["env", "sh", "-ec", "printf '<%s>' {}"],
    ],
)
def test_an_item_stays_text_wherever_it_stands(template, tmp_path):
    for item in [*ITEMS, b"two\nlines"] if "tr -d" not in template[0] else ITEMS:
        body = Template(template).body(item)
        if isinstance(body, list):
            argv = [raw(word) for word in body]
        else:
            argv = ["bash", "-c", raw(body if isinstance(body, str) else body["command"])]

        assert subprocess.check_output(argv, cwd=tmp_path) == b"<" + item + b">"
    assert os.listdir(tmp_path) == []


def test_a_plain_command_reads_as_it_would_be_typed():
    template = Template(["gzip -c --suffix=.z '{}' >{}.gz && rm {}"])

    assert template.body(b"a.log") == "gzip -c --suffix=.z 'a.log' >a.log.gz && rm a.log"
    assert "brood_item='a b'" in template.body(b"a b")


def test_a_place_where_an_item_cannot_be_text_is_refused():
    arithmetic = Template(["echo $(( ({} + 1) * 2 ))"])

    assert subprocess.check_output(["bash", "-c", arithmetic.body(b"20")]) == b"42\n"
    with pytest.raises(Failure, match="not a whole number"):
        arithmetic.body(b"a[$(touch x)]")
    with pytest.raises(Failure, match="without quotes"):
        Template(["cat <<'END'\n{}\nEND"])


def test_a_windows_list_with_blank_lines_reads_like_a_clean_one(engine, tmp_path):
    listing = b"\xef\xbb\xbf" + b"\r\n\r\n \r\n".join(ITEMS)

    done = engine.cli("par", "printf '<%s>' {}", input=listing, cwd=tmp_path)

    assert effects(done) == (0, b"".join(b"<%s>" % item for item in ITEMS), b"")
    assert os.listdir(tmp_path) == []


def test_items_may_end_with_nul_or_be_commands_or_be_absent(engine):
    assert engine.cli("par", "-0", "printf", "<%s>", input=b"a\r\nb\0 \0").stdout == b"<a\r\nb>< >"
    assert engine.cli("par", input=b"echo a\r\necho b | tr b c\n").stdout == b"a\nc\n"
    assert effects(engine.cli("par", "false", input=b"\n")) == (0, b"", b"")
    refused = engine.cli("par", "echo", input="a\n".encode("utf-16"))
    assert refused.returncode == 125
    assert b"UTF-16" in refused.stderr


def test_output_comes_live_and_in_input_order(engine, gate, tmp_path):
    (tmp_path / "list").write_text(f"echo one\n{gate.wait}; echo two\necho three\n")
    with (tmp_path / "list").open() as items, running(engine.env, "par", "-j3", stdin=items) as par:
        assert par.stdout.readline() == b"one\n"
        gate.open()

        assert finish(par) == (0, b"two\nthree\n", b"")


def test_every_item_that_failed_is_named(engine):
    template = "case {} in pear) exit 3;; fig) exit 4;; esac; echo {}"

    done = engine.cli("par", "--keep-going", template, input=b"apple\npear\nplum\nfig\n")

    assert (done.returncode, done.stdout) == (3, b"apple\nplum\n")
    assert [line.partition(b"(")[2] or line for line in done.stderr.splitlines()] == [
        b"pear) failed with status 3",
        b"fig) failed with status 4",
        b"brood: 2 of 4 items failed",
    ]


def test_the_first_failure_stops_the_rest_and_each_is_named(engine, tmp_path):
    (tmp_path / "list").write_text("sleep 900\nexit 5\nsleep 901\n")

    with (tmp_path / "list").open() as items:
        done = engine.cli("par", "-j2", stdin=items)

    assert done.returncode == 5
    assert done.stderr.decode().splitlines() == [
        "brood: never ran: sleep 901",
        "brood: worker 2 (sleep 900) was cancelled",
        "brood: worker 3 (exit 5) failed with status 5",
        "brood: 1 of 3 items failed, 1 cancelled, 1 never ran",
    ]
    assert named("sleep") == []


def test_work_starts_as_lines_arrive_and_goes_on_across_a_crash(engine):
    with running(engine.env, "par", "echo", stdin=subprocess.PIPE) as par:
        par.stdin.write(b"\xef\xbb\xbfone\r\ntw")
        assert par.stdout.readline() == b"one\n"
        engine.kill()
        par.stdin.write(b"o\r")
        engine.start()
        assert par.stdout.readline() == b"two\n"
        par.stdin.write(b"\nthree")

        assert finish(par) == (0, b"three\n", b"")
    assert [row["title"] for row in engine.call("history")][:3] == ["three", "two", "one"]


def test_a_failure_ends_it_without_waiting_for_more_input(engine):
    with running(engine.env, "par", stdin=subprocess.PIPE) as par:
        par.stdin.write(b"exit 7\n")

        assert par.wait(PATIENCE) == 7
        assert b"any further items never ran" in par.stderr.read()


def test_after_bad_input_the_earlier_items_finish_and_it_fails(engine, gate):
    template = f"echo $(( {{}} * 2 )); {gate.wait}; echo finished"
    with running(engine.env, "par", template, stdin=subprocess.PIPE) as par:
        par.stdin.write(b"21\n")
        rows(engine, 2)
        par.stdin.write(b"many\n")
        assert b"not a whole number" in par.stderr.readline()
        gate.open()

        status, stdout, stderr = finish(par)
    assert (status, stdout) == (125, b"42\nfinished\n")
    assert b"never ran: many" in stderr


def test_more_items_than_one_request_holds_all_run(engine):
    items = [b"%d" % n * 100_000 for n in range(10)] * 9

    done = engine.cli("par", "x={}; echo ${#x} ${x:0:1}", input=b"\n".join(items))

    assert effects(done) == (0, b"".join(b"100000 %c\n" % item[0] for item in items), b"")


def test_retries_and_the_time_limit_apply_to_each_item(engine, tmp_path):
    options = ("--keep-going", "--pool", "p", "--retries", 1, "--time-limit", "1s")
    listing = f"{fails_until(2)}\nsleep 900\n".encode()

    done = engine.cli("par", *options, input=listing, cwd=tmp_path)

    assert (done.returncode, done.stdout) == (124, b"attempt 2\n")
    assert done.stderr.endswith(b"(sleep 900) timed out\n")


def test_an_interrupted_par_leaves_nothing_alive(engine, tmp_path):
    (tmp_path / "list").write_text("900\n" * 5)
    with (
        (tmp_path / "list").open() as items,
        running(engine.env, "par", "-j2", "sleep", stdin=items) as par,
    ):
        until(lambda: len(named("sleep")) == 2)
        par.terminate()

        assert finish(par) == (143, b"", b"")
    assert (named("sleep"), engine.call("workers")) == ([], [])
