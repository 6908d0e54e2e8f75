"""`python -m neat_bridge`: the same as `neat-bridge`."""

import sys

from neat_bridge.cli import main

if __name__ == "__main__":
    sys.exit(main())
