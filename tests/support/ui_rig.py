"""`brood ui`, and a real browser to open it in."""

import contextlib
import shutil

from cli_rig import running


@contextlib.contextmanager
def web_view(env, *flags):
    """Gives the process. Its `url` is the address that it printed."""
    with running(env, "ui", *flags) as process:
        process.url = process.stdout.readline().decode().strip()
        assert process.url, process.stderr.read().decode()
        yield process


def chromium():
    """The arguments with which Playwright launches the machine's own Chromium."""
    if not (program := shutil.which("chromium")):
        raise FileNotFoundError("Chromium is missing; on Debian: apt-get install chromium")
    # It resolves no name, so that neither it nor a page can reach beyond this machine.
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
    return {"executable_path": program, "args": [rules, "--no-proxy-server"]}
