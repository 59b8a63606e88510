"""The terminal of a worker with a `pty`, worked out from its stored output when it is needed.

emulator    the screen, the cursor and the modes, on pyte
replay      bringing an emulator up to date, in bounded work
keys        what each named key sends
"""
