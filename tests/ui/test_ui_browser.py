"""The web view in a real Chromium. `.ci/ui` installs what it needs and runs it."""

import re
import shutil
import sys

import pytest

from programs import fails_until, needs
from rig import FOREVER, PATIENCE, free_port, sleepers, until, until_sleeping
from ui_rig import chromium, web_view

pytestmark = [pytest.mark.slow, needs("chromium")]

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>é</b>'


def expect(locator):
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE * 1000)
    return expect(locator)


@pytest.fixture
def view(engine):
    with web_view(engine.env, "--no-open") as process:
        yield process


@pytest.fixture
def page(view):
    """The test fails if the page raises, breaks its policy, or asks anyone else for anything."""
    from playwright.sync_api import sync_playwright

    faults, requests = [], []
    with sync_playwright() as playwright, playwright.chromium.launch(**chromium()) as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 800})
        page.on("pageerror", faults.append)
        page.on("console", lambda m: m.text.startswith("Failed to load") or faults.append(m.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(view.url)
        yield page
    assert faults == []
    assert [url for url in requests if not url.startswith(view.url.rsplit("/", 2)[0])] == []


def line(page, worker):
    return page.locator(f"#line-{worker}")


def titles(page):
    return page.locator(".line a.title")


def test_the_waterfall_shows_owners_waiting_attempts_services_and_usage(engine, page, tmp_path):
    expect(page.get_by_text("Nothing is running")).to_be_visible()
    port = free_port()
    engine.call("session.open", session="agent")
    engine.call("pool.set", pool="builds", jobs=1)
    serve = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", str(port)]
    web = engine.spawn(serve, title="web", service={"port": port}, cwd=str(tmp_path))
    busy = engine.spawn("while [ $SECONDS -lt 90 ]; do :; done", title="busy", pool="builds")
    waiting = engine.spawn("true", title="waiting", pool="builds")
    flaky = engine.settled(fails_until(3), title="flaky", retries=5, cwd=str(tmp_path))
    engine.call("await", id=flaky)
    par = engine.spawn({"kind": "par", "bodies": [FOREVER], "titles": ["body"]}, session="agent")

    expect(line(page, web)).to_contain_text(re.compile(f":{port}.*ready.*MiB"))
    expect(line(page, busy).locator(".cpu")).to_have_text(re.compile(r"^[1-9]\d*%"))
    expect(line(page, waiting).locator(".bar")).to_have_class(["bar queued"])
    tones = ["queued", "failed", "failed", "ok"]
    expect(line(page, flaky).locator(".bar")).to_have_class([f"bar {tone}" for tone in tones])
    expect(line(page, par + 1)).to_have_attribute("aria-level", "3")
    expect(page.locator("#resources")).to_contain_text("builds 1/1 · 1 waiting")

    page.locator("#headings").get_by_text("CPU").click()
    expect(titles(page).first).to_have_text("busy")
    page.locator("#filter").fill(f":{port}")
    expect(titles(page)).to_have_text(["web"])
    page.goto(f"{page.url.partition('#')[0]}#worker={flaky}&zoom={flaky}")
    expect(page.locator("#log")).to_have_text("attempt 3")
    expect(page.locator("#footnote")).to_contain_text("What ran in default during flaky")
    page.get_by_role("link", name="1: exit 1").click()
    expect(page.locator("#log")).to_have_text("attempt 1")


def test_markup_stays_text_and_looking_observes_nothing(engine, page):
    script = f"echo '{MARKUP}'; printf '\\033[31mred\\033[0m\\n1%%\\r\\033[K99%%\\n'; exit 3"
    worker = engine.settled(script, title=MARKUP, meta={MARKUP: MARKUP})
    terminal = engine.spawn(f"printf 'gone\\033[2J\\033[2;1H{MARKUP}'; {FOREVER}", pty={})

    expect(page.locator("#attention")).to_contain_text("1 failure that nobody has seen")
    page.locator("#attention").get_by_text(MARKUP).click()
    expect(page.locator("#about h2")).to_have_text(MARKUP)
    expect(page.locator("#about .command")).to_contain_text("<script>")
    expect(page.locator("#log")).to_have_text(f"{MARKUP}\nred\n99%")
    expect(page.locator("#log span")).to_have_css("color", "rgb(255, 127, 130)")
    page.locator("#search").fill("<IMG")
    expect(page.locator(".match")).to_have_text([MARKUP])
    assert page.locator("main img, main script").count() == 0
    line(page, terminal).click()
    expect(page.locator(".screen div").nth(1)).to_have_text(MARKUP)
    expect(page.locator(".screen")).not_to_contain_text("gone")

    assert page.locator("main img, main script").count() == 0
    assert page.title() == "(1) Brood"
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#attention")).to_be_hidden()
    row = engine.call("worker", id=worker)
    assert not (row["claimed"] or row["observed"])


def test_long_output_is_followed_searched_scrolled_and_downloaded(engine, page, view):
    worker = engine.spawn("seq 2000000; cat", stdin=True)
    page.goto(f"{view.url}#worker={worker}")
    log, follow = page.locator("#log"), page.get_by_role("button", name="Follow")
    expect(log).to_contain_text("2000000")
    for piece in (b"caf\xc3", b"\xa9 ", b"open\n"):
        engine.cli("write", worker, input=piece)
    expect(log).to_contain_text("2000000\ncafé open")
    assert log.evaluate("e => e.scrollHeight - e.clientHeight - e.scrollTop") < 2

    def numbers():
        found = [int(word) for word in log.text_content().split() if word.isdecimal()]
        assert found == list(range(found[0], found[-1] + 1)) and len(found) < 40_000
        return found

    page.locator("#search").fill("1234567")
    page.locator(".match").click()
    expect(log.locator(".found")).to_have_text("1234567")
    expect(log.locator(".found")).to_be_in_viewport()
    expect(follow).to_have_attribute("aria-pressed", "false")
    until(lambda: log.evaluate("e => e.scrollTop = 0") == 0 and numbers()[0] < 1_190_000)
    until(lambda: log.evaluate("e => e.scrollTop = 1e9") and numbers()[-1] > 1_250_000)
    page.get_by_role("button", name="Start").click()
    until(lambda: numbers()[0] == 1)
    follow.click()
    expect(log).to_contain_text("café open")

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    whole = engine.http.get(f"/workers/{worker}/stdout").content
    assert download.value.path().read_bytes() == whole


def test_the_keyboard_cancels_a_worker_and_stops_what_another_left(engine, page):
    running = engine.spawn(FOREVER, title="long")
    leaver = engine.settled(f"{FOREVER} >/dev/null 2>&1 &", title="leaver")
    until_sleeping(2)
    expect(titles(page)).to_have_text(["long", "leaver"])
    expect(page.locator("#attention")).to_contain_text("1 process left running")

    for key in ("j", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#about h2")).to_have_text("long")
    for key in ("x", "Escape", "j"):
        page.keyboard.press(key)
    expect(page.locator("#about h2")).to_have_text("leaver")
    for key in ("x", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#attention")).to_be_hidden()
    assert len(sleepers()) == 1
    assert engine.call("worker", id=leaver)["state"]["outcome"]["kind"] == "ok"

    page.set_viewport_size({"width": 380, "height": 700})
    page.get_by_role("button", name="Close").first.click()
    line(page, running).click()
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Cancel it").click()
    expect(page.locator("#about")).to_contain_text(re.compile("cancelled by .* in the web view"))
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    assert not engine.call("worker", id=running)["claimed"]


def test_history_has_filters_and_pages_that_a_link_brings_back(engine, page):
    engine.call("session.open", session="gone")
    engine.until_done(engine.spawn("exit 1", title="déploy & #1", session="gone", meta={"turn": 3}))
    engine.call("session.close", session="gone")
    engine.call("run", body={"kind": "par", "bodies": [["true"]] * 520}, title="many")
    for number in range(20):
        engine.call("run", body=["true"], title=f"short {number}")

    expect(page.locator("#attention")).to_contain_text("déploy & #1")
    expect(titles(page)).to_have_text([*(f"short {n}" for n in range(14, 20)), "déploy & #1"])
    page.get_by_text("15 ended earlier").click()
    expect(titles(page).first).to_have_text("many")

    page.get_by_role("navigation").get_by_text("History").click()
    expect(titles(page).first).to_have_text("short 19")
    assert titles(page).count() < 60
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".line .id").first).to_have_text("342")
    for name, value in (("Filter", "DÉPLOY & #"), ("Session", "gone"), ("Meta", "turn=3")):
        page.get_by_label(name, exact=True).fill(value)
    page.get_by_label("Ending").select_option("Failed")
    page.get_by_label("Ended within").select_option("Within an hour")
    page.reload()
    expect(titles(page)).to_have_text(["déploy & #1"])
    expect(page.get_by_label("Meta")).to_have_value("turn=3")
    page.get_by_label("Meta").fill("turn=4")
    expect(page.get_by_text("No worker matches")).to_be_visible()


def test_a_link_scrolls_to_its_worker_and_a_long_queue_is_folded(engine, page, view):
    engine.call("pool.set", pool="paused", jobs=0)
    queued = [engine.spawn("true", pool="paused") for _ in range(100)]
    expect(page.get_by_text("94 more are waiting")).to_be_visible()

    page.goto("about:blank")
    page.goto(f"{view.url}#text=true&worker={queued[80]}")

    expect(line(page, queued[80])).to_be_in_viewport()
    expect(page.locator("#about")).to_contain_text("It waits for a place in its pool.")


def test_the_page_rides_out_a_crash_and_says_when_it_is_not_connected(engine, page, view, gate):
    worker = engine.spawn(f"echo before; {gate.wait}; echo after")
    page.goto(f"{view.url}#worker={worker}")
    status = page.get_by_role("status")
    expect(page.locator("#log")).to_have_text("before")

    engine.kill()
    expect(status).to_contain_text("Not connected. The engine does not answer")
    gate.open()
    engine.start()
    expect(page.locator("#log")).to_have_text("before\nafter")
    expect(status).to_be_hidden()

    engine.stop()
    shutil.rmtree(engine.home)
    engine.start().spawn(FOREVER, title="new")
    expect(titles(page)).to_have_text(["new"])
    expect(page.locator("#details")).to_be_hidden()

    view.kill()
    expect(status).to_contain_text("Not connected. brood ui has ended")


def test_without_the_secret_a_browser_that_had_it_is_shown_nothing(engine, page, view):
    engine.spawn(FOREVER, title="private")
    expect(titles(page)).to_have_text(["private"])

    assert page.evaluate("fetch('/api/workers', {method: 'POST'}).then(r => r.status)") == 403
    assert page.goto(view.url.rsplit("/", 2)[0]).status == 403
    expect(page.locator("body")).to_contain_text("Open the whole address")
