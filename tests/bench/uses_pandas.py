"""A module that is slow to import, for `python_bodies`."""

import pandas


def answer():
    return 42 if pandas.__version__ else None
