"""Processes: the keepers, their zygote, and the engine's end of the line to them.

`zygote` and all that it imports run under `python -I -S`, and every page that a keeper writes to
is paid for once per live worker. Those modules import little, and only the standard library.
"""
