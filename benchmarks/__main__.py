"""Run benchmark suites and write their tables into the docs: python -m benchmarks [SUITE ...]."""

from __future__ import annotations

import argparse
import importlib
import platform
from importlib import metadata
from pathlib import Path

from benchmarks import harness

SUITES = ("preprocess", "transforms", "bridge", "capture", "audit", "operands")
PEERS = ("numpy", "torch", "torchvision", "pillow", "av", "kornia-rs")


def machine() -> str:
    """Describe the hardware and the libraries that the figures come from."""
    import os

    import cv2

    from neat_bridge.pixels import native

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    peers = ", ".join(f"{name} {metadata.version(name)}" for name in PEERS)
    return (
        f"Measured on {names[0] if names else platform.processor()} ({os.cpu_count()} cores, "
        f"{platform.system()} {platform.machine()}) with the {native.isa()} kernels, Python "
        f"{platform.python_version()}, OpenCV {cv2.__version__}, {peers}.\n"
    )


def main() -> None:
    """Run the chosen suites, or all of them."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--print-only", action="store_true", help="leave the docs as they are")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    for suite in options.suites or SUITES:
        tables = importlib.import_module(f"benchmarks.{suite}").run()
        text = "\n".join(table.markdown() for table in tables)
        print(text, flush=True)
        if not options.print_only:
            harness.publish("machine", machine())
            harness.publish(suite, text)


if __name__ == "__main__":
    main()
