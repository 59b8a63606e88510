"""The CLI's JSON agrees with the standard library's."""

import json

from hypothesis import example, given
from hypothesis import strategies as st

from brood.cli import codec

SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
TEXT = st.text() | st.text('\\"\n\x1b\x7fn ')
VALUES = st.recursive(SCALARS | TEXT, lambda v: st.lists(v) | st.dictionaries(TEXT, v))


@given(VALUES)
@example(json.loads("[" * 210 + "]" * 210))
@example([10**400, list(range(500))])
def test_values_survive_both_ways_and_are_written_as_printable_ascii(value):
    encoded = codec.encode(value)

    assert encoded == json.dumps(value, separators=(",", ":")).encode()
    assert codec.decode(json.dumps(value, ensure_ascii=False).encode()) == value
