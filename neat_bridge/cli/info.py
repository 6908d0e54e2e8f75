"""`neat-bridge info`: the versions, the GPU, and the kernels in use."""

from __future__ import annotations

import argparse

from neat_bridge.cli.terminal import print_json
from neat_bridge.conversion.report import align
from neat_bridge.environment import info

FORMAT = "neat_bridge.info"
VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def run(options: argparse.Namespace) -> int:
    """Print what `nb.info()` returns."""
    if options.json:
        print_json(FORMAT, VERSION, info())
    else:
        print(*align(list(info().items())), sep="\n", flush=True)
    return 0
