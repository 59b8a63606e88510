"""A whole coding task through MCP alone. `pytest -s` prints the transcript."""

import json
import re
import zipfile

import pytest

from rig import ROOT, free_port
from tools_rig import PYTHON, through_mcp

pytestmark = pytest.mark.slow

PACKAGE = {
    "prices.py": "def total(*prices):\n    return sum(prices)\n",
    "prices_test.py": """import unittest, prices
class Test(unittest.TestCase):
    def test_total(self):
        self.assertEqual(prices.total(2, 3), 5)
""",
    "prices-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: prices\nVersion: 1.0\n",
    "prices-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "prices-1.0.dist-info/RECORD": "",
}
APP = """import http.server, sys, prices

def page():
    basket = open("basket").read().split()
    return f"total {prices.total(*map(int, basket))}"

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = page().encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

if __name__ == "__main__":
    http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def test_a_model_can_do_a_whole_task_with_no_wasted_call(engine, tmp_path):
    (shop := tmp_path / "shop").mkdir()
    (shop / "app.py").write_text(APP)
    (shop / "basket").write_text("2 3\n")
    (tmp_path / ".gitconfig").write_text("[user]\nname = model\nemail = model@example.com\n")
    with zipfile.ZipFile(shop / "prices-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in PACKAGE.items():
            wheel.writestr(name, text)
    port = free_port()
    serve = {"command": f"python app.py {port}", "title": "server", "service": True}
    get = f"curl -sS --noproxy '*' 127.0.0.1:{port}"

    with through_mcp(engine, tmp_path, EDITOR="vim") as model:
        made = model.run(f"cd shop && {PYTHON} -m venv .venv && source .venv/bin/activate", "venv")
        assert f"is in `{shop}`" in made
        installed = model.run("pip install --no-index ./prices-*.whl", "install")
        assert "Successfully installed prices-1.0" in installed
        assert model.run("python -m unittest prices_test", "tests").endswith("OK")
        assert "1 file changed" in model.run(
            "git init -qb main; git add app.py; git commit -m Start", "commit"
        )

        server = model.run(**serve, until={"http": "/"})
        assert f"answers on port {port}" in server.status
        assert model.run(f"echo 2 3.5 >basket; {get}", "break it").failed
        error = model("output", id=server.id, grep="^ValueError", context=1)
        assert "invalid literal for int() with base 10: '3.5'" in error

        pdb = model.run(
            "python -c 'import app, pdb; pdb.runcall(app.page)'", "debug", interactive=True
        )
        assert pdb.endswith("(Pdb) ")
        assert "-> return" in model("send", id=pdb.id, text="next")
        assert model("send", id=pdb.id, text="p basket").output == "['2', '3.5']\n(Pdb) "

        assert model("cancel", all=True, max_output=0).count("was cancelled") == 2
        serve["command"] = f"sed -i 's/map(int/map(float/' app.py; {serve['command']}"
        assert "answers on port" in model.run(**serve, until={"http": "/"})
        assert model.run(get, "check").output == "total 5.5"

    for tool, arguments, reply in model.log:
        print(f"\n> {tool} {json.dumps(arguments)}\n{reply}")
        assert (
            "is running" not in reply.status
            or tool in ("send", "output")
            or re.search("answers on|wait for input", reply.status)
        ), "a wait ran out"
    # Paths differ between machines, so they are counted as if the project were in /work.
    characters = sum(len(reply.replace(str(tmp_path), "/work")) for *_, reply in model.log)
    print(f"\n{len(model.log)} calls, {characters} characters")
    manual = (ROOT / "docs/mcp.md").read_text()
    calls, most = re.search(r"(\d+) calls,\s+and\s+under\s+([\d,]+)\s+characters", manual).groups()
    assert len(model.log) == int(calls) and characters < int(most.replace(",", ""))
