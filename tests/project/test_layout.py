"""Imports point one way, and the core stays free of I/O."""

import ast
import sys

import pytest

import brood_engine.methods  # noqa: F401 (importing it registers the handlers)
from brood_engine.rpc.handlers import HANDLERS
from brood_protocol.methods import METHODS
from rig import ROOT

ENGINE = "engine/brood_engine"
PURE = {"__future__", "collections", "dataclasses", "enum", "functools", "heapq", "itertools"}
PURE |= {"math", "msgspec", "os.path", "shlex", "typing"}


def trees(folder):
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths, folder
    return [(path.relative_to(ROOT), ast.parse(path.read_text())) for path in paths]


def imports(folder):
    """Each file with each dotted name that it imports, inside functions too."""
    for path, tree in trees(folder):
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from ((str(path), alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ((str(path), f"{node.module}.{alias.name}") for alias in node.names)


def within(name, modules):
    return any(f"{name}.".startswith(f"{module}.") for module in modules)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("protocol", ["brood", "brood_engine"]),
        ("engine", ["brood"]),
        ("clients", ["brood_engine"]),
        (f"{ENGINE}/journal", ["brood_engine.rpc"]),
        (f"{ENGINE}/keepers", ["brood_engine.rpc"]),
    ],
)
def test_imports_point_one_way(folder, forbidden):
    assert [found for found in imports(folder) if within(found[1], forbidden)] == []


def test_the_core_has_no_socket_clock_file_or_process_in_it():
    allowed = {*PURE, "brood_engine.core", "brood_protocol", "brood_common"}

    for path, name in imports(f"{ENGINE}/core"):
        assert within(name, allowed) and not within(name, ["brood_common.home"]), (path, name)
    for path, tree in trees(f"{ENGINE}/core"):
        for node in ast.walk(tree):
            assert not isinstance(node, ast.AsyncFunctionDef), path
            assert not (isinstance(node, ast.Name) and node.id in ("open", "print")), path


def test_the_protocol_needs_only_msgspec():
    allowed = {*sys.stdlib_module_names, "msgspec", "brood_protocol", "brood_common"}

    assert [found for found in imports("protocol") if not within(found[1], allowed)] == []


def test_every_method_in_the_table_has_a_handler():
    assert HANDLERS.keys() == METHODS.keys()
