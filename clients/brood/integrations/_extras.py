"""Importing a framework that may not be installed."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Add what to install to an ImportError, which also comes from too old a framework."""
    try:
        yield
    except ImportError as error:
        advice = f"this needs the `{extra}` extra; in Brood's checkout: pip install '.[{extra}]'"
        raise type(error)(f"{error}; {advice}", name=error.name) from error
