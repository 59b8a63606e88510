"""What `brood ui` lets through, and what it refuses. None of this needs a browser."""

import contextlib
import random
import signal
from urllib.parse import urlsplit

import httpx
import psutil
import pytest

from brood.ui.app import LOOKING
from brood_protocol.methods import METHODS
from rig import FOREVER, PATIENCE, free_port, until
from ui_rig import web_view


class View(httpx.Client):
    def __init__(self, process):
        super().__init__(base_url=process.url, trust_env=False, timeout=PATIENCE, verify=False)
        self.process, self.origin = process, f"http://{urlsplit(process.url).netloc}"

    def call(self, method, **params):
        return self.post(f"api/{method}", json=params).raise_for_status().json()["result"]

    def search(self, worker, text):
        lines, found = [], {"next": 0, "done": False}
        while not found["done"]:
            found = self.call("search", id=worker, stream="stdout", text=text, offset=found["next"])
            lines += found["lines"]
        return lines


@contextlib.contextmanager
def opened(env, *flags):
    with web_view(env, *flags) as process, View(process) as view:
        yield view
        process.send_signal(signal.SIGINT)
        assert (process.wait(PATIENCE), process.stderr.read()) == (0, b"")


@pytest.fixture
def view(engine):
    with opened(engine.env, "--no-open") as view:
        yield view


def test_only_a_request_with_the_secret_from_this_machine_and_page_is_served(engine, view):
    worker = engine.spawn(FOREVER)
    secret = urlsplit(view.process.url).path
    paths = ["", "main.js", f"download?id={worker}&stream=stdout", "api/workers", "api/cancel"]

    def statuses(prefix, **headers):
        urls = [view.origin + prefix + path for path in paths]
        sent = [view.get(url, headers=headers) for url in urls[:3]]
        sent += [view.post(url, json={"id": worker}, headers=headers) for url in urls[3:]]
        return {response.status_code for response in sent}

    for prefix in ("/", "//", secret[:-2] + "/", secret[:-1] + "x/", "/é/", "/x" + secret):
        assert statuses(prefix) == {403}, prefix
    for host in ("brood.example", "127.0.0.1.example", "localhost@example", ""):
        assert statuses(secret, host=host) == {403}, host
    for origin in ("http://brood.example", "null", "http://127.0.0.1:1"):
        assert statuses(secret, origin=origin) == {403}, origin
    assert view.get(f"{view.process.url}%2e%2e/app.py").status_code == 404
    assert engine.call("worker", id=worker)["state"]["kind"] == "running"

    sockets = psutil.Process(view.process.pid).net_connections()
    assert [s.laddr.ip for s in sockets if s.status == "LISTEN"] == ["127.0.0.1"]
    policy = view.get("").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert statuses(secret, host="localhost:9", origin="http://localhost:9") == {200}


def test_it_looks_without_observing_and_cancels_by_name_and_does_nothing_else(engine, view):
    failed, running = engine.settled("echo oops; exit 3", pty={}), engine.spawn(FOREVER)

    for method in METHODS.keys() - LOOKING - {"cancel"}:
        assert view.post(f"api/{method}", json={"body": "true"}).status_code == 403, method
    for method in LOOKING:
        view.call(
            method, **{"id": failed} if "id" in METHODS[method].params.__struct_fields__ else {}
        )
    assert view.get("download", params={"id": failed, "stream": "stdout"}).text == "oops\r\n"
    for body in (b"", b"[]", b"\xff", b'{"id": "\xff"}', b'{"id": %d, "by": null}' % running):
        assert view.post("api/cancel", content=body).status_code == 400, body
    view.call("cancel", id=running)

    error = engine.until_done(running)["state"]["outcome"]["error"]
    assert error["by"].endswith(" in the web view")
    assert [(r["claimed"], r["observed"]) for r in engine.call("workers")] == [(False, False)] * 2
    assert [event["wake"] for event in engine.events("done")] == [True, True]


def test_a_search_finds_each_line_once_in_any_case_and_colour(engine, view, tmp_path):
    generator = random.Random(1)
    words = ["CAFÉ", "ca\x1b[31mfé\x1b[0m", "cafe", "x" * 900, "\x1b[1m", " "]
    lines = ["".join(generator.choices(words, k=generator.randrange(4))) for _ in range(6000)]
    data = [f"{line}\r\n".encode() for line in lines] + [b"\xff" * 300_000 + "Café".encode()]
    (tmp_path / "text").write_bytes(b"".join(data))
    worker = engine.settled(["cat", str(tmp_path / "text")])

    *found, in_long_line = view.search(worker, "café")

    offsets, offset = [], 0
    for line, encoded in zip(lines, data, strict=False):
        offsets += [offset] if words[0] in line or words[1] in line else []
        offset += len(encoded)
    assert [line["offset"] for line in found] == offsets
    assert in_long_line["text"].endswith("Café") and len(in_long_line["text"]) < 200
    assert view.get(f"download?id={worker}&stream=stdout").content == b"".join(data)


def test_a_download_says_where_bytes_are_no_longer_stored(start_engine):
    engine = start_engine("--max-stream", "1M")
    worker = engine.settled("seq 1000000")

    with opened(engine.env, "--no-open") as view:
        text = view.get(f"download?id={worker}&stream=stdout").text
        [last] = view.search(worker, "1000000")

    head, _, rest = text.partition("\n[brood: ")
    missing, _, tail = rest.partition(" bytes are no longer stored]\n")
    size = len(head) + int(missing) + len(tail)
    assert size == engine.call("read", id=worker, limit=0)["size"] == last["offset"] + 8


def test_a_page_never_cancels_a_worker_of_a_state_folder_that_replaced_its_own(start_engine, home):
    address = f"127.0.0.1:{free_port()}"
    old = start_engine("--listen", address)
    token = (home / "token").read_text()
    remote = {
        "BROOD_HOME": str(home / "no"),
        "BROOD_URL": f"http://{address}",
        "BROOD_TOKEN": token,
    }

    with opened({**old.env, **remote}, "--no-open") as view:
        known = {"Brood-Journal": view.post("api/sessions", json={}).json()["journal"]}
        old.stop()
        assert view.post("api/sessions", json={}).status_code == 503
        for path in home.glob("journal.db*"):
            path.unlink()
        worker = (new := start_engine("--listen", address)).spawn(FOREVER)

        for _ in range(2):  # before the server has learnt of the change, and after
            assert view.post("api/cancel", json={"id": worker}, headers=known).status_code == 409
            assert [row["id"] for row in view.call("workers")] == [worker]
    assert new.call("worker", id=worker)["state"]["kind"] == "running"


def test_the_browser_is_given_an_address_that_works_once(engine, tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/address\n')
    browser.chmod(0o700)
    address, port = tmp_path / "address", free_port()

    with opened({**engine.env, "BROWSER": str(browser)}, "--port", port) as view:
        given = until(lambda: address.exists() and address.read_text().strip())

        assert urlsplit(view.process.url).path.strip("/") not in given
        assert view.get(given, follow_redirects=True).url == view.process.url
        assert view.get(given).status_code == 403
        assert b"give another --port" in engine.cli("ui", "--port", port).stderr
