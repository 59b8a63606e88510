"""Carrying a bash's state from one command to the next. `core.shells` says whose changes count.

A command runs as `bash -c COMMAND`, as it would with no shell. Through BASH_ENV, bash first reads
a script that restores the shell's settings and appends a dump of them to the script's own file.
An EXIT trap appends another dump. Only what differs between the two is stored, so the state does
not grow while nothing changes, although bash prints some functions longer each time it reads them.

    script    the start-up script, from the state and the .bash files
    dump      the next state, from the dumps
"""
