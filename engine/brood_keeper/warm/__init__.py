"""Warm interpreters: zygotes that run on a Python body's own interpreter, with its modules loaded.

Their keepers fork each body instead of starting a program. Whatever a fork could not do as a fresh
interpreter would is left to a fresh interpreter: every `Spec` also holds the command for one.
The plain zygote starts each of them, in `brood_keeper.warm_start`.

    interpreter   its life: import, serve as a zygote, and in a fork run one body
    standby       the fork that waits to be the next body
    imports       what the imports did to the process, and whether forks can share that
    sources       whether the imported files have changed
    randomness    a new seed for each body
    finish        ending a body without tearing down the modules that it shares
"""
