"""The `brood` command. `verbs.py` lists what it does, and names the function behind each verb.

Scripts call it in loops, so start-up counts: a module is imported only by the verbs that use it,
and the common ones import nothing slow (`typing`, `argparse`, `json`, `socket`, `re`).
"""

import gc

_YOUNG_OBJECTS = 50_000  # more than a common verb makes, so that it never stops to collect


def main() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    from brood.cli.dispatch import run_and_exit

    run_and_exit()
