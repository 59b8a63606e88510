"""A user's regex finds what the `regex` package would find, at a bounded cost."""

import pytest
import regex
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from brood_common.patterns import BadPattern, compile_pattern, matching_lines, search

ATOMS = st.sampled_from([r"\S+", r"\w*", ".+?", "[ab]++", r"\d+", "a", "b", " ", "$", r"\b", "|"])
GROUPS = st.sampled_from(
    ["({})", "(?:{})?", "({})+", "({}){{2}}", "(?={})", "(?<!{})", r"(?P<x>{})(?P=x)"]
)
PATTERNS = st.recursive(
    ATOMS,
    lambda inner: st.builds(str.format, GROUPS, inner) | st.lists(inner, max_size=4).map("".join),
    max_leaves=6,
)


@settings(max_examples=1000)
@given(PATTERNS, st.lists(st.text("ab1 -\n", max_size=8), min_size=5), st.integers(0, 1))
def test_the_first_match_is_the_one_that_the_pattern_as_written_has(source, texts, start):
    assume(source.count("(?P<x>") <= 1)
    written, compiled = regex.compile(source, regex.MULTILINE), compile_pattern(source)

    for text in texts:
        expected, found = written.search(text, start), search(compiled, text, start)
        assert (found and found.span()) == (expected and expected.span())


def test_matching_lines_gives_each_index_and_column():
    lines = ["x" * 200_000, "now up on 80", "", "up on 81"]

    assert matching_lines(compile_pattern(r"\S+ on \d+"), lines) == [(1, 4), (3, 0)]


def test_many_lines_that_each_take_a_moment_are_a_runaway_together():
    with pytest.raises(BadPattern, match="backtracks too much"):
        matching_lines(compile_pattern("(a|aa)+$"), ["a" * 12 + "b"] * 100_000, 0.05)
