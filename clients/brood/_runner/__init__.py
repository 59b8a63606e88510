"""The parts of `brood.body`. They need only the standard library."""


class Cancelled(BaseException):
    """Raised once in a Python body that is told to stop. Catch it to return a partial result."""

    __module__ = "brood"
