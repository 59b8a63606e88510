"""Every format ever written opens whole. `fixtures/make_journal.py` saves the present one."""

import json
import shutil

import pytest

from brood_engine.journal.schema import VERSION
from faults import answer, gist, result_of, shifted_clock
from journal_format import describe_records
from rig import ROOT

FIXTURES = ROOT / "tests/support/fixtures"


def holds(actual, expected):
    """Equal, but for fields that a later version has added."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(holds(actual.get(k), expected[k]) for k in expected)
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(holds, actual, expected))
    return actual == expected


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_saved_state_folder_opens_whole(start_engine, home, tmp_path, version):
    shutil.copytree(FIXTURES / f"journal-v{version}", home)
    expected = json.loads((home / "expected.json").read_text())
    # Retention goes on across a reboot, by the wall clock.
    env = shifted_clock(tmp_path, to=expected["unclaimed"][-1]["settled"] + 60)

    engine = start_engine(env=env)

    for method, params, given in expected["answers"]:
        assert holds(answer(engine, method, **params), given), (method, params)
    events = engine.events(session="kept")
    assert holds(events[: len(expected["events"])], expected["events"])
    for row in expected["unclaimed"]:
        del row["retention_left"]
        assert holds(engine.call("worker", id=row["id"]), row)
    for worker in expected["running"]:
        assert gist(engine.call("worker", id=worker)["state"]["outcome"]) == "panic"
    par = result_of(engine, expected["unclaimed"][-1]["id"])
    assert par["outcome"]["value"] == [None, ["a", "é"]] and len(par["children"]) == 2
    assert engine.refusal("await", id=1).kind == "claimed"
    fresh = engine.call("run", session="kept", body="pwd")
    assert fresh["id"] > max(expected["running"]) and fresh["stdout"]["data"] == "/\n"
    if version >= 2:
        engine.call("pool.set", pool="paused", jobs=1)
        assert result_of(engine, expected["queued"])["stdout"]["data"] == "waited\n"
        assert engine.stdout("f; pwd", session="kept", shell="main") == "carried\n/tmp\n"
    report = engine.call("session.close", session="kept")
    assert {"failed"} == {row["title"] for row in report["unobserved"]} & {"failed", "killed"}


def test_records_have_only_gained_optional_fields_since_this_format_was_saved():
    saved = json.loads((FIXTURES / f"journal-v{VERSION}/records.json").read_text())
    present = describe_records()

    for name, fields in saved.items():
        assert fields.items() <= present[name].items(), name
        added = present[name].keys() - fields.keys()
        assert all(present[name][field].startswith("optional") for field in added), name
