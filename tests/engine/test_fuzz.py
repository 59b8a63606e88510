"""Requests made from the method table, valid and mangled, never hurt the engine.

Every string that could become a command comes from the fixed lists here, and does nothing. For a
long run, set FUZZ_EXAMPLES.
"""

import json
import os
import re

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec import inspect

from brood_protocol.errors import REFUSALS
from brood_protocol.methods import METHODS
from rig import PATIENCE

pytestmark = pytest.mark.slow

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 400))
ABSENT = "brood-no-such-thing"
ROLES = ["@ok", "@failed", "@claimed", "@piped", "@terminal", "@par", "@gather", "@foreign"]
WORDS = ["true", ABSENT, f"{ABSENT}-é\U0001f40d", f"{ABSENT}\x1b", "", " ", "\r\n", "\0", "\ud800"]
WORDS += [ABSENT * 20, ABSENT * 8000]
NOT_A_PID = [None, True, -1, 0, 0.5, 2**31, 2**53, 2**64, -(2**64), 1e308, float("nan")]
NOT_A_PID += [[], {}, [None], [[]], {"kind": "par"}, {"base64": "/w=="}, {"base64": "!"}, *WORDS]
NOT_A_PID += [json.loads("[" * 300 + "]" * 300)]

sample = st.sampled_from
ids = sample([*ROLES, *ROLES, 0, 2**53])
words = sample(WORDS[:4] * 4 + WORDS)
values = st.recursive(
    sample([None, False, 0, -(2**63), 2**64, 10**30, 1.5, "é"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)
BY_NAME = {
    "id": ids,
    "ids": st.lists(ids, max_size=3),
    "owner": ids,
    "session": sample(["default"] * 5 + ["other", "é.1", "absent"]),
    "key": sample(["used", "fresh", "é\0", "k" * 256]),
    "tether": st.just(os.getpid()),
    "signal": sample(["SIGCONT", "SIGTERM", "SIGKILL", "SIGSTOP", "SIGRTMAX"]),
    "function": sample(["builtins:int", f"{ABSENT}:f"]),
    "pattern": sample(["", "ok", "(", "(a*)*b", "\\", "[z-a]", "(?<=a*)", "a{99999999999}"]),
    "grace": sample([0, 0.01]),
}


def instances(kind, depth=0):
    """A strategy for JSON of a type of the protocol."""
    match kind:
        case inspect.Metadata():
            return instances(kind.type, depth)
        case inspect.UnionType():
            return st.one_of(instances(case, depth) for case in kind.types)
        case inspect.StructType() if depth > 2:
            return st.nothing()
        case inspect.StructType():
            required = {kind.tag_field: st.just(kind.tag)} if kind.tag else {}
            optional = {}
            for field in kind.fields:
                strategy = BY_NAME[field.name] if field.name in BY_NAME else None
                strategy = instances(field.type, depth + 1) if strategy is None else strategy
                (required if field.required else optional)[field.name] = strategy
            if not optional:
                return st.fixed_dictionaries(required)
            return st.sets(sample(list(optional)), max_size=4).flatmap(
                lambda names: st.fixed_dictionaries(
                    required | {name: optional[name] for name in sorted(names)}
                )
            )
        case inspect.ListType():
            item = instances(kind.item_type, depth)
            return st.just([]) if item.is_empty else st.lists(item, max_size=3)
        case inspect.TupleType():
            return st.tuples(*(instances(item, depth) for item in kind.item_types)).map(list)
        case inspect.DictType():
            return st.dictionaries(words, instances(kind.value_type, depth), max_size=2)
        case inspect.IntType() | inspect.FloatType():
            edges = [edge for edge in (kind.ge, kind.le) if edge is not None]
            return sample([1, *edges])
        case inspect.LiteralType():
            return sample(kind.values)
        case inspect.BytesType():
            return sample(["", "/w==", "AA=="])
        case inspect.StrType():
            return words
        case inspect.BoolType():
            return st.booleans()
        case inspect.NoneType():
            return st.none()
        case inspect.AnyType():
            return values
    raise NotImplementedError(kind)


PARAMS = {name: instances(inspect.type_info(method.params)) for name, method in METHODS.items()}


@st.composite
def mangled(draw, value):
    """The same, with one part replaced, removed or added."""
    places = list(value) if isinstance(value, dict) else []
    places = list(range(len(value))) if isinstance(value, list) else places
    how = draw(sample(["descend"] * 4 + ["remove", "add", "replace"])) if places else "replace"
    if how == "replace":
        return draw(sample(NOT_A_PID))
    value, place = value.copy(), draw(sample(places))
    if how == "descend":
        value[place] = draw(mangled(value[place]))
    elif how == "remove":
        del value[place]
    else:
        value[draw(words) if isinstance(value, dict) else place] = draw(sample(NOT_A_PID))
    return value


@st.composite
def requests(draw, methods):
    method = draw(sample(methods))
    params = draw(PARAMS[method])
    if draw(sample([False, False, True])):
        params = draw(mangled(params))
    if method in ("engine.stop", "engine.restart"):
        params = {**params, ABSENT: 1} if isinstance(params, dict) else {ABSENT: params}
    return {"jsonrpc": "2.0", "id": "fuzz", "method": method, "params": params}


class Scene:
    """Workers in every state, none of which changes unless a call changes it."""

    def __init__(self, engine):
        self.engine, self.connection = engine, engine.websocket()
        self.call, self._resets = self.connection.call, 0
        self.reset()

    def reset(self):
        call = self.call
        self._resets += 1  # for new keys, since those of the default session outlast its close
        for row in call("sessions"):
            call("session.close", session=row["session"])
        for name in ("default", "other"):
            call("session.open", session=name)
        rows = [
            call("spawn", body=["echo", "ok"], key=f"used {self._resets}"),
            call("spawn", body=["false"]),
            call("run", body=["true"]),
            call("spawn", body=["cat"], stdin=True),
            call("spawn", body=["cat"], pty={}),
            call("run", body={"kind": "par", "bodies": []}, keep=True),
            call("gather.open"),
            call("run", body=["true"], session="other", keep=True),
        ]
        self.ids = {role: row["id"] for role, row in zip(ROLES, rows, strict=True)}
        for role in ("@ok", "@failed"):
            call("first_settled", ids=[self.ids[role]])
        self.before = self.state()

    def state(self):
        found = [self.call("sessions")]
        for name in ("default", "other"):
            found += [self.call("gathers", session=name), self.call("events", session=name)]
            for row in self.call("workers", session=name, all=True):
                found.append(row | {"elapsed": None, "retention_left": None})
        return found

    def text(self, request):
        text = re.sub('"(used|fresh)"', rf'"\1 {self._resets}"', json.dumps(request))
        for role, number in self.ids.items():
            text = text.replace(f'"{role}"', str(number))
        return text

    def over_websocket(self, text, withdraw):
        self.connection.connection.send(text)
        withdrawal = {"jsonrpc": "2.0", "method": "rpc.cancel", "params": {"request": "fuzz"}}
        if withdraw:
            self.connection.connection.send(json.dumps(withdrawal))
        while "id" not in (reply := json.loads(self.connection.connection.recv(PATIENCE))):
            pass
        return reply

    def over_http(self, text):
        response = self.engine.http.post("/rpc", content=text)
        assert response.status_code < 500
        return response.json()


def refusal_in(reply):
    if "error" not in reply:
        return None
    error = reply["error"]
    assert error["data"]["kind"] == REFUSALS[error["code"]].kind
    assert error["data"]["kind"] not in ("internal_error", "unavailable"), error
    return error["data"]["kind"]


def may_block(method):
    return "timeout" in method.params.__struct_fields__ or method.name == "session.close"


def fuzzed(share, *strategies):
    """Shrinking is off, since a failure leaves the engine in no state to repeat it."""
    chosen = settings(max_examples=int(EXAMPLES * share), phases=[Phase.generate])
    return lambda check: chosen(given(*strategies)(check))()


BIRTHS = [name for name, method in METHODS.items() if "body" in method.params.__struct_fields__]


@pytest.mark.parametrize(
    "methods", [BIRTHS, sorted(METHODS.keys() - BIRTHS)], ids=["births", "rest"]
)
def test_no_request_is_an_internal_error_and_no_refusal_changes_anything(engine, methods):
    scene, answers = Scene(engine), set()

    @fuzzed(0.5 if methods is BIRTHS else 1, requests(methods), st.booleans())
    def check(request, over_http):
        method = METHODS[request["method"]]
        text, blocks = scene.text(request), may_block(method)

        if over_http and not blocks:
            refusal = refusal_in(scene.over_http(text))
        else:
            refusal = refusal_in(scene.over_websocket(text, withdraw=blocks))

        answers.add(refusal)
        has_begun = refusal == "timeout" and method.name in ("run", "gather.close", "session.close")
        if method.keyed and (refusal in (None, "failed") or has_begun):
            scene.reset()
        else:
            assert scene.state() == scene.before, refusal

    assert {None, "invalid_params"} <= answers


def test_broken_json_and_broken_envelopes_are_refused(engine):
    scene = Scene(engine)
    never_json = sample([b"\0", b"\xff", b"\xc3", None])

    @fuzzed(0.3, requests(sorted(METHODS)), st.floats(0, 0.999), never_json, st.data())
    def check(request, where, insertion, data):
        text = scene.text(request).encode()
        cut = int(where * len(text))
        broken = text[:cut] + insertion + text[cut:] if insertion else text[:cut]
        field = data.draw(sample(["jsonrpc", "method", ABSENT]))
        envelope = scene.text(request | {field: data.draw(sample(NOT_A_PID))})

        assert refusal_in(scene.over_http(broken)) and refusal_in(scene.over_http(envelope))
        assert scene.state() == scene.before


def test_no_address_of_raw_output_is_a_server_error(engine):
    scene = Scene(engine)
    junk = sample(["0", "1", "-1", "1e9", "", "é", "\0", "\u0661", "9" * 30, "9" * 5000])
    queries = st.dictionaries(sample(["offset", "follow", ABSENT]), junk)
    targets = sample(["@ok", "@claimed", "@par", "0", "-1", "9" * 30, "9" * 5000, "é"])

    @fuzzed(0.3, targets, sample(["stdout", "stderr", ABSENT]), queries)
    def check(target, stream, query):
        path = f"/workers/{scene.ids.get(target, target)}/{stream}"

        assert engine.http.get(path, params=query).status_code < 500

    assert scene.state() == scene.before
