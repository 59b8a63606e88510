"""A relay of Brood 0.1.0 that outlives an upgrade runs its clean-up by this name."""

import sys

from brood_engine.cluster.node.cleanup import main

if __name__ == "__main__":
    main(sys.argv[1])
