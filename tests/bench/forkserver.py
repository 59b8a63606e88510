"""For each line of input, prints the seconds to run a function in a `Process` and get its value.

The arguments are the modules to preload. The function is the `answer` of the last, or of this one.
"""

import importlib
import multiprocessing
import sys
from time import perf_counter as now


def answer():
    return 42


def send_value(function, connection):
    connection.send(function())


def main(preload):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["__main__", *preload])
    function = importlib.import_module(preload[-1]).answer if preload else answer
    for _ in sys.stdin:
        began = now()
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=send_value, args=(function, theirs))
        process.start()
        assert ours.recv() == 42
        process.join()
        print(now() - began, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
