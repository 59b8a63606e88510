"""The `clean` view leaves what a terminal would."""

import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brood_engine.output.clean import clean

CASES = {
    "plain text is untouched": ("é\tb  \n\n c ", "é\tb  \n\n c "),
    "colours": ("\x1b[1;31mred\x1b[0m \x1b[38:5:9mx\x1b[m", "red x"),
    "gcc's colours": ("\x1b[01m\x1b[Ka.c:\x1b[m\x1b[K error\n", "a.c: error\n"),
    "a title": ("\x1b]0;title\aa", "a"),
    "a link": ("\x1b]8;;file:///a\x1b\\name\x1b]8;;\x1b\\", "name"),
    "modes and character sets": ("\x1b[?25l\x1b(B\x1b=\x1b[2 q\x1bP+q\x1b\\a\x1b[?2004h", "a"),
    "other controls": ("a\0\a\x7f\x9bb", "ab"),
    "line ends": ("a\r\nb\r\r\nc\r\r\r\nd\fe", "a\nb\nc\nd\ne"),
    "a carriage return erases nothing": ("abcdef\rxy\n", "xycdef\n"),
    "a last carriage return": ("50%\r", "50%"),
    "erase in line": ("abcdef\r\x1b[Kxy\nabc\x1b[2K\rz", "xy\nz"),
    "spaces that rub out": ("working\r       \rdone\nab\b \b", "done\na"),
    "a redrawn prompt keeps its space": ("wait\r>>> ", ">>> "),
    "a manual's bold and underline": ("N\bN_\ba", "Na"),
    "a tab in a redrawn line": ("x\r\x1b[Ka\tb", "a\tb"),
    "a tab passes over text": ("0123456789\ra\tb", "a1234567b9"),
    "wide characters": ("a日本\b\b\x1b[K語", "a日語"),
    "half a wide character": ("日本\rx", "x 本"),
    "a combining accent": ("e\u0301x\by", "e\u0301y"),
    "several bars": ("a 0\nb 0\n\x1b[2Aa 1\nb 1\n\x1b[2F\x1b[Jdone\n", "done\n"),
    "a REPL's typing": (">>> \x1b[4D>>> 1\x1b[5D>>> 12\r\n12\r\n>>> ", ">>> 12\n12\n>>> "),
    "a saved cursor": ("a\x1b7 wait\x1b8\x1b[Kb", "ab"),
    "a size probe": ("a\x1b7\x1b[999;999H\x1b[6n\x1b8b", "ab"),
    "the alternate screen": ("$ \x1b[?1049h\x1b[Hpage\x1b[?1049lback", "$ back"),
    "clear": ("old\n\x1b[H\x1b[2J\x1b[3Jnew\n", "new\n"),
    "an unended string stops at its line": ("a\x1b]0;oops\nb", "a\nb"),
    "removing an escape does not make another": ("ab\x1b\x1b[0m[2Dc", "ab[2Dc"),
    "a long line": ("x" * 100_000 + "\ry", "y" + "x" * 99_999),
}


@pytest.mark.parametrize("case", CASES)
def test_output_is_left_as_on_a_terminal(case):
    written, shown = CASES[case]
    assert clean(written) == shown


def test_five_thousand_redraws_are_one_line():
    bar = "".join(f"\r\x1b[32m{n}/5000\x1b[0m" for n in range(1, 5001))
    assert clean(f"start\n{bar}\nend\n") == "start\n5000/5000\nend\n"


@pytest.mark.parametrize("clear", ["\x1b[H\x1b[2J\x1b[3J", "\x1b[H\x1b[J", "\x1bc"])
def test_clearing_the_screen_spares_what_scrolled_off_it(clear):
    log = [f"{n}\n" for n in range(100)]
    frames = "".join(f"{clear}frame {n}\n" for n in range(50))
    assert clean("".join(log) + frames) == "".join(log[:77]) + "frame 49\n"


def test_a_cut_through_an_escape_leaves_no_debris():
    text = "a\x1b[1;31mb\x1b]0;title\ac\x1b]8;;url\x1b\\d\x1b(Be[0m"
    for cut in range(len(text) + 1):
        assert clean(text[:cut]) + clean(text[cut:], before=text[:cut]) == "abcde[0m"


LONG = "x" * 200_000


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        ("", "\x1b[999999999Cx\n"),
        ("", "\x1b[999999999Bx"),
        ("", "\x1b[" + "9" * 50 + ";999999999Hx"),
        ("x\r", "\x1b[999999999@"),
        ("x\r", "\x1b[999999999L"),
        (LONG + "\b\b\b", "\x1b[1K"),
        (LONG + "\r", "\x1b[199999X"),
        (LONG + "\n" + LONG, "\x1b[Ay\x1b[By"),
        ("", "\x1b]"),
        ("\x1b[", "1;" * 10),
    ],
    ids=range(10),
)
def test_no_input_blows_up(start, repeated):
    """Quadratic work on any of these would outlast the test's time limit."""
    text = start + repeated * 30_000
    assert len(clean(text)) < 10 * len(text) + 100_000


@pytest.mark.parametrize(
    "line", ["\x1b[31mred\x1b[0m é\r\n", "10%\r\x1b[Kdone  \n", "ab  \rc\x1b[3Cd\n"]
)
def test_a_long_text_is_cleaned_like_each_of_its_lines(line):
    assert clean(line * 20_000) == clean(line) * 20_000


def csi(finals, counts):
    return st.builds("\x1b[{}{}".format, st.sampled_from(counts), st.sampled_from(finals))


PIECES = st.one_of(
    st.text("abcé ", min_size=1, max_size=8),
    st.sampled_from(["\r", "\n", "\r\n", "\b", "\t", "\x1b[1;32m", "\x1b[0m", "\x1b]0;t\a"]),
    csi("ACDFGPX@", ["", 0, 1, 2, 5]),
    csi("BE", ["", 2]),
    csi("KJ", ["", 0, 1, 2]),
    csi("H", ["", "2;3", "4"]),
)


@settings(max_examples=400)
@given(st.lists(PIECES, min_size=4, max_size=11).map("".join))
def test_it_agrees_with_a_terminal_emulator(text):
    screen = pyte.Screen(100, 24)
    screen.set_mode(pyte.modes.LNM)
    pyte.Stream(screen).feed(text)

    shown = [line.expandtabs().rstrip() for line in clean(text).split("\n")]

    assert "\n".join(shown).rstrip() == "\n".join(map(str.rstrip, screen.display)).rstrip()


@settings(max_examples=300)
@given(st.lists(PIECES | st.text("\x1b[]?0149;hlLMDEc78su日\u0301\t\0")).map("".join))
def test_no_control_but_newline_and_tab_survives(text):
    assert not [c for c in clean(text) if c < " " and c not in "\n\t"]


WITH_NO_TERMINAL = {
    "a field of a CRLF file": ("city\r name\nRome\r ann\n", "city^M name\nRome^M ann\n"),
    "lines that end in CR": ("ann,5%\rann,7%\r1,2\r3,4\r", "ann,5%^Mann,7%^M1,2^M3,4"),
    "dates": ("1/2/2020 a\r1/3/2020 b\n", "1/2/2020 a^M1/3/2020 b\n"),
    "a percentage": ("10%\r55%\r100%\n", "100%\n"),
    "git": (
        "Receiving:  9% (1/9)\rReceiving: 100% (9/9), done.\n",
        "Receiving: 100% (9/9), done.\n",
    ),
    "curl": ("\r  0 0 0 --:--:--\r100 512k 1024 0:00:01\n", "100 512k 1024 0:00:01\n"),
    "a counter with names": ("[1/2] long.c\r[2/2] b.c\n", "[2/2] b.c\n"),
    "steps": ("step 9\rstep 10\r", "step 10"),
    "a spinner": ("| wait\r/ wait\r⠋ wait\n", "⠋ wait\n"),
    "a closing message": ("\r10%\r99%\rdone\n", "done\n"),
    "an error after a message": ("compiling\rerror\n", "compiling^Merror\n"),
    "rubbing out": ("working\r       \rdone\nab\b \b\nx\r\x1b[Ky", "done\na\ny"),
    "backspaces": ("N\bN_\ba 1\b2 abc\b\bx", "Na 2 abc^H^Hx"),
    "clearing the screen": (
        "error\n\x1b[H\x1b[2J\x1b[3Ja\x1bcb\x1b[?1049hc\x1b[?1049l",
        "error\na\nb\nc\n",
    ),
}


@pytest.mark.parametrize("case", WITH_NO_TERMINAL)
def test_with_no_terminal_only_a_redraw_hides_text(case):
    written, shown = WITH_NO_TERMINAL[case]
    assert clean(written, terminal=False) == shown


@pytest.mark.parametrize("repeated", ["1", "a\rb\r", "1/", "a\b", "\x1b[H", "1 "])
def test_no_input_blows_up_with_no_terminal(repeated):
    text = f"{repeated * 50_000}\rx"
    assert len(clean(text, terminal=False)) <= 2 * len(text)


def test_the_view_and_a_pattern_follow_whether_there_was_a_terminal(engine):
    body = "printf 'name,city\\r\\n' | awk -F, '{print $2, $1}'"

    assert engine.stdout(body, encoding="clean", pty={}) == " name\n"
    assert engine.stdout(body, encoding="clean") == "city^M name\n"
    assert engine.call("wait_for", id=engine.settled(body), pattern="city")["match"] == "city"
