"""The import graph of all five packages. Imports inside functions and for type checking count."""

import ast
import functools
import graphlib
import sys
from collections import defaultdict

import pytest

import brood_engine.methods  # noqa: F401 (importing it registers the handlers)
from brood_engine.rpc.handlers import HANDLERS
from brood_protocol.methods import METHODS
from rig import ROOT

STANDARD = sys.stdlib_module_names
PACKAGES = {  # each with what it may import
    "brood_keeper": (),
    "brood_common": (),
    "brood_protocol": ("brood_common",),
    "brood_engine": ("brood_keeper", "brood_common", "brood_protocol"),
    "brood": ("brood_keeper.platform", "brood_common", "brood_protocol"),
}
ENGINE_LAYERS = [  # from the bottom; a part imports only from layers below its own
    {"core"},
    {"journal", "output", "shell", "terminal"},
    {"store"},
    {"keepers"},
    {"readiness"},
    {"upkeep"},
    {"engine"},
    {"rpc"},
    {"methods"},
    {"transport", "cluster"},
    {"main"},
]
PURE = {"__future__", "collections", "dataclasses", "enum", "functools", "heapq", "itertools"}
PURE |= {"bisect", "math", "msgspec", "os.path", "shlex", "typing"}


@functools.cache
def modules():
    found = {}
    for package in PACKAGES:
        [folder] = ROOT.glob(f"*/{package}/")
        for path in folder.rglob("*.py"):
            name = ".".join(path.relative_to(folder.parent).with_suffix("").parts)
            found[name.removesuffix(".__init__")] = ast.parse(path.read_text())
    return found


def names_imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"`from .{node.module or ''}` is a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@functools.cache
def imports():
    """Pairs of a module and what it imports: a module of ours, or another library's dotted name."""
    pairs = set()
    for module, tree in modules().items():
        for name in names_imported(tree):
            if top(name) in PACKAGES and name not in modules():
                name = name.rpartition(".")[0]
            pairs.add((module, name))
    return pairs


def own_imports():
    return {pair for pair in imports() if top(pair[1]) in PACKAGES}


def top(name):
    return name.partition(".")[0]


def within(name, *parents):
    return any(f"{name}.".startswith(f"{parent}.") for parent in parents)


def as_siblings(importer, imported):
    """The two entries of one folder that an import connects. A package's own file is one entry."""
    a, b = ([*name.split("."), "__init__"] for name in (importer, imported))
    depth = next((n for n, (x, y) in enumerate(zip(a, b, strict=False), 1) if x != y), 0)
    return ".".join(a[:depth]), ".".join(b[:depth])


def circle(pairs):
    graph = defaultdict(set)
    for importer, imported in pairs:
        graph[imported].add(importer)
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(error.args[1])
    return None


def test_a_circle_between_folders_is_found_where_their_modules_have_none():
    pairs = [("p.a.one", "p.b.two"), ("p.b.three", "p.a.four")]

    assert circle(pairs) is None
    assert circle(as_siblings(*pair) for pair in pairs) is not None


def test_no_modules_import_each_other_in_a_circle():
    assert circle(own_imports()) is None


def test_no_folders_import_each_other_in_a_circle():
    assert circle(as_siblings(*pair) for pair in own_imports()) is None


def test_packages_import_one_way():
    crossing = {(a, b) for a, b in own_imports() if not within(b, top(a), *PACKAGES[top(a)])}

    assert crossing == set()


def test_the_engines_layers_import_only_downwards():
    def layer(module):
        for height, parts in enumerate(ENGINE_LAYERS):
            if within(module, *(f"brood_engine.{part}" for part in parts)):
                return height
        return None

    for importer, imported in own_imports():
        if None not in (layer(importer), layer(imported)):
            same_part = importer.split(".")[1] == imported.split(".")[1]
            assert same_part or layer(importer) > layer(imported), (importer, imported)


@pytest.mark.parametrize(
    ("package", "libraries"),
    [("brood_keeper", ()), ("brood_protocol", ("msgspec",)), ("brood_common", ("regex",))],
)
def test_a_small_package_needs_little_beyond_the_standard_library(package, libraries):
    used = {top(name) for module, name in imports() if top(module) == package}

    assert used - STANDARD - PACKAGES.keys() == set(libraries)


def test_only_the_clusters_own_processes_import_ray():
    parts = "driver", "node", "local.head", "relay", "undertaker"
    processes = [f"brood_engine.cluster.{part}" for part in parts]
    users = {module for module, name in imports() if within(name, "ray", *processes)}

    assert {module for module in users if not within(module, *processes)} == set()


def test_the_engine_imports_no_private_name_of_a_library_but_rays_node():
    def is_private(name):
        return any(part.startswith("_") and not part.endswith("__") for part in name.split("."))

    users = {a for a, b in imports() if top(a) == "brood_engine" and is_private(b)}

    assert users == {"brood_engine.cluster.local.head"}


def test_the_core_has_no_socket_clock_file_or_process_in_it():
    allowed = (*PURE, "brood_engine.core", "brood_protocol", "brood_common.text")

    for module, name in imports():
        assert not within(module, "brood_engine.core") or within(name, *allowed), (module, name)
    for module, tree in modules().items():
        for node in ast.walk(tree) if within(module, "brood_engine.core") else ():
            assert not isinstance(node, ast.AsyncFunctionDef), module
            called = node.func if isinstance(node, ast.Call) else None
            assert not (isinstance(called, ast.Name) and called.id in ("open", "print")), module


def test_every_method_in_the_table_has_a_handler():
    assert HANDLERS.keys() == METHODS.keys()
