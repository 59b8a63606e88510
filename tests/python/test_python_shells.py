"""Shells, `linger`, the screen and keys through both Python APIs."""


def test_a_shell_keeps_its_state_until_it_is_reset(s):
    moved = s.spawn("cd /usr; x=1; sleep 600 &", shell="main", linger=0).capture()

    assert (moved.cwd, len(moved.left), moved.shell_warning) == ("/usr", 1, None)
    assert s.spawn("echo $x", shell="main").capture().stdout == b"1\n"
    s.reset_shell("main", cwd="/")
    assert [(row.shell, row.cwd) for row in s.shells()] == [("main", "/")]
    assert s.spawn("echo $x", shell="main").capture().stdout == b"\n"


def test_keys_are_pressed_and_the_screen_is_shown(s):
    worker = s.spawn("head -n 1", pty=(3, 10))

    worker.write("abc", keys=["Backspace"])
    worker.write(keys="Enter")
    worker.capture()

    screen = worker.screen()
    assert (screen.lines, screen.cursor.row) == (["ab", "ab", ""], 2)
