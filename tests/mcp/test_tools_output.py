"""What the tools show of a command's output."""

import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig import FOREVER
from tools_rig import on_toolbox

pytestmark = pytest.mark.slow


@pytest.fixture
def model(engine, tmp_path, monkeypatch):
    for name, value in {"FORCE_COLOR": "1", "PAGER": "less"}.items():
        monkeypatch.setenv(name, value)
    with on_toolbox(tmp_path) as model:
        yield model


def test_output_is_merged_clean_and_shown_once(model, gate, tmp_path):
    (tmp_path / "sub dir").mkdir()
    bar = r"for n in $(seq 5000); do printf '\r\e[32m%s/5000\e[0m' $n; done; echo"
    first = model.run(
        f'basename "$PWD"; echo $PAGER $NO_COLOR $FORCE_COLOR >&2; {bar}; {gate.wait}; echo two',
        cwd="sub dir",
        until="5000/5000\n",
    )
    assert first.output == "sub dir\ncat 1\n5000/5000"
    assert model("output", id=first.id).endswith("No new output.")
    unmet = model("await", until={"pattern": "sub dir"}, timeout=0)
    assert "did not match" in unmet.status and not unmet.failed

    gate.open()

    last = model("await", ids=[first.id])
    assert "finished with status 0" in last.status and last.output == "two"
    assert model("await", ids=[first.id]).output == f"{first.output}\ntwo"
    assert model("await").startswith("There is nothing to await.")


def test_the_call_in_a_cut_reply_gets_the_rest(model, gate):
    first = model.run(f"seq 400000; {gate.wait}; seq 400001 404000", until="^400000\n")
    gate.open()
    for reply in first, model("await"):
        before, line = re.search(r"(\d+)\n\[….*from_line=(\d+)", reply).groups()
        assert int(line) == int(before) + 1

    numbers = []
    while line:
        page = model("output", id=first.id, from_line=int(line))
        numbers += [row.split(": ") for row in page.output.split("\n")]
        line = (more := re.search(r"from_line=(\d+)", page.status)) and more[1]
    assert numbers == [[str(n)] * 2 for n in range(int(before) + 1, 404001)]

    assert model("output", id=first.id, tail=2).output == "403999: 403999\n404000: 404000"
    assert model("output", id=first.id, grep="^17.000$", tail=1).output == "179000: 179000"
    assert "404000 lines" in model("output", id=first.id, from_line=10**9)
    many = model("output", id=first.id, grep="7$", from_line=400)
    assert "40360 of 403601 lines match" in many.status and "from_line=" in many.status


def test_odd_output_fits_a_reply_and_can_be_searched(model):
    line = "head -c 1500000 /dev/zero | tr '\\0' '\\377'"
    reply = model.run(f"{line}; printf needle; {line}; echo; echo {'a' * 60}b")
    assert reply.endswith("ab")
    assert "needle" in model("output", id=reply.id, grep="needle").output
    assert model("output", id=reply.id, from_line=1).output.startswith("1: \ufffd")

    runaway = model.begin("output", id=reply.id, grep="(a|aa)+$")
    assert model.run("echo alive").output == "alive"
    assert runaway.result().failed and "backtracks too much" in runaway.result()


def test_output_that_is_no_longer_stored_is_counted(start_engine, tmp_path):
    start_engine("--max-stream", "20M")
    with on_toolbox(tmp_path) as model:
        flood = model.run(f"yes {'x' * 999} | head -n 40000; echo the end")
        assert flood.endswith("the end") and "no longer stored" in flood
        assert "no longer stored" in model("output", id=flood.id, grep="absent").status
        gap, end = model("output", id=flood.id, grep="stored|end").output.split("\n")
        assert "MiB of output is no longer stored" in gap
        assert model("output", id=flood.id, tail=1).output == end


@pytest.mark.parametrize("raw", [False, True])
def test_every_character_of_a_long_line_can_be_paged_to(model, tmp_path, raw):
    line = "".join(f"{n}é," for n in range(15_000))
    (tmp_path / "line").write_text(f"first\n{line}\nlast\n")
    worker = model.run("cat line").id

    where, parts = {"from_line": 2}, []
    while where:
        page = model("output", id=worker, raw=raw, **where)
        parts += re.findall(r"^2(?: \(from column \d+\))?: (.*?)…?$", page, re.MULTILINE)
        where = {name: int(n) for name, n in re.findall(r"(from_line|column)=(\d+)", page.status)}

    assert "".join(parts) == line and page.endswith("\n3: last")
    found = model("output", id=worker, grep="9000é").output
    column = int(re.match(r"2 \(from column (\d+)\)", found)[1])
    assert line[column - 1 :].startswith(found.partition(": ")[2].removesuffix("…"))


def test_grep_with_context_picks_the_lines_that_grep_does(model, tmp_path):
    (tmp_path / "log").write_text("".join(f"{n} {'x' * 300}\n" for n in range(1, 4001)))
    worker = model.run("cat log").id

    @given(
        st.sets(st.integers(3430, 3445) | st.sampled_from([1, 4000]), min_size=1, max_size=4),
        st.integers(0, 3),
    )
    @settings(max_examples=12)
    def check(numbers, context):  # line 3,438 is the first of the second megabyte
        pattern = f"^({'|'.join(map(str, numbers))}) "
        theirs = subprocess.check_output(
            ["grep", "-nE", f"-C{context}", pattern, tmp_path / "log"], text=True
        )
        ours = model("output", id=worker, grep=pattern, context=context).output
        assert re.findall(r"(?m)^\d+[:-]", ours) == re.findall(r"(?m)^\d+[:-]", theirs)

    check()


def test_a_carriage_return_hides_no_data_and_the_raw_view_shows_every_byte(model):
    cities = model.run(r"""printf 'name,city\r\nann,Rome\r\n' | awk -F, '{print $2, $1}'""")
    binary = model.run(r"printf 'a\0b\e[31m\377\n'")

    assert "city" in cities and "Rome" in cities
    assert model("output", id=cities.id, raw=True, grep=r"e\r").output == r"2: Rome\r ann"
    assert "\0" not in binary  # it makes some agents' next request to their model invalid
    assert model("output", id=binary.id, raw=True).output == r"1: a\x00b\x1b[31m\xff"


def test_output_that_the_model_did_not_wait_for_is_a_short_tail(engine, model, gate):
    command = f"{gate.wait}; seq -f 'test %g PASSED' 5000; {FOREVER}"
    running, cancelled, asked = (model.run(command, timeout=0).id for _ in range(3))
    gate.open()
    for worker in running, cancelled, asked:
        engine.call("wait_for", id=worker, pattern="5000 PASSED")

    for reply in model("await", ids=[running], timeout=0), model("cancel", ids=[cancelled]):
        assert len(reply) < 1200 and reply.endswith("test 5000 PASSED")
        assert f"output(id={reply.id}, from_line=1)" in reply
    assert 49_000 < len(model("await", ids=[asked], timeout=0, max_output=50_000)) < 50_200
    assert len(model("output", id=asked, from_line=1, max_output=300)) < 450
    assert len(model.run("seq 9999", max_output=300).output) <= 300


def test_a_new_toolbox_in_a_named_session_shows_only_the_end_of_earlier_output(
    engine, tmp_path, gate
):
    with on_toolbox(tmp_path, "kept") as model:
        model.run("mkdir sub; cd sub")
        worker = model.run(f"seq 2000; {gate.wait}; echo over", until="2000").id
    gate.open()

    with on_toolbox(tmp_path, "kept") as model:
        reply = model("await", ids=[worker])
        assert len(reply) < 1300 and reply.endswith("2000\nover")
        assert model.run("pwd").output == str(tmp_path / "sub")
