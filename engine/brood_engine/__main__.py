"""`brood serve`. An engine that cannot start says why in one sentence, and exits with 125."""

import sys


def main() -> int:
    if sys.platform != "linux":
        return _fail("the engine needs Linux; run it in a container or VM, and set BROOD_URL")
    try:  # a broken install can fail in any import
        from brood_engine import settings, startup

        try:
            startup.run(sys.argv[1:])
        except settings.CannotServe as error:
            return _fail(str(error))
    except (ImportError, SyntaxError) as error:
        return _fail(f"Brood's install for {sys.executable} is broken ({error}); install it again")
    return 0


def _fail(reason: str) -> int:
    print(f"brood: {reason}", file=sys.stderr)
    return 125


if __name__ == "__main__":
    sys.exit(main())
