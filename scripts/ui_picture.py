"""Makes docs/ui.png: the web view, while three sessions do real work on this repository.

It needs Chromium, and the extras `test`, `lint` and `browser`:
.venv/bin/python scripts/ui_picture.py
"""

import contextlib
import io
import os
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests" / "support"))

from rig import Engine, free_port  # noqa: E402
from ui_rig import chromium, web_view  # noqa: E402

PICTURE = ROOT / "docs" / "ui.png"
SUITES = ["common/test_patterns", "cli/test_cli_codec", "engine/test_clean", "engine/test_claims"]
SUITES += ["engine/test_owners", "engine/test_sessions"]
PYTEST = "pytest -q -p no:cacheprovider"


def start_work(engine):
    """Gives the id of the worker to select."""

    def spawn(session, title, body, **options):
        engine.call("session.open", session=session, cwd=str(ROOT))
        return engine.spawn(body, session=session, title=title, **options)

    def serve(port):
        return f"python3 -um http.server {port} -b 127.0.0.1 -d docs"

    port = free_port()
    engine.call("pool.set", pool="tests", jobs=2)
    fetch = f"curl -fsS --noproxy '*' 127.0.0.1:{port}/cli.md"
    spawn("docs", "fetch the manual", fetch, retries=8)
    lint = spawn("fix-retries", "lint", "ruff check --no-cache --quiet engine")
    types = spawn("fix-retries", "type check", "mypy --cache-dir /dev/null protocol", after=[lint])
    bodies = [f"{PYTEST} tests/{suite}.py" for suite in SUITES]
    titles = [suite.rpartition("test_")[2] for suite in SUITES]
    par = {"kind": "par", "bodies": bodies, "titles": titles}
    tests = spawn("fix-retries", "tests", par, pool="tests", after=[lint])
    spawn("fix-retries", "list the changes", "git diff --stat", after=[types, tests])
    time.sleep(3)
    spawn("docs", "docs server", serve(port), service={"port": port})
    spawn("review", "preview", f"{serve(free_port())} >/dev/null 2>&1 &")
    failed = spawn("review", "check docstrings", "ruff check --no-cache --select D1 common")
    spawn("review", "python", "python3 -q", pty={})
    return failed


@contextlib.contextmanager
def own_engine():
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory(prefix="brood-") as folder:
        engine = Engine(Path(folder, "home"), env={"PATH": path, "FORCE_COLOR": "1"}).start()
        try:
            yield engine
        finally:
            engine.stop()
            engine.close()


def main():
    with own_engine() as engine, web_view(engine.env, "--no-open") as view, sync_playwright() as p:
        browser = p.chromium.launch(**chromium())
        size = {"width": 1400, "height": 700}
        page = browser.new_page(viewport=size, device_scale_factor=1.5, locale="en-GB")
        page.goto(view.url)
        page.goto(f"{view.url}#worker={start_work(engine)}")
        last_suite = page.locator(".line", has=page.get_by_text("owners", exact=True))
        last_suite.locator(".cpu", has_text="%").wait_for(timeout=120_000)
        page.wait_for_timeout(1500)
        shot, text = page.screenshot(), page.inner_text("body")
    if shown := [p for p in (ROOT, Path.home(), sys.prefix, engine.home) if f"{p}/" in text]:
        sys.exit(f"the page shows the path {shown[0]}, so no picture was saved")
    picture = Image.open(io.BytesIO(shot)).convert("RGB")
    picture.quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE).save(
        PICTURE, optimize=True
    )


if __name__ == "__main__":
    main()
