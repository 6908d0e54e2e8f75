"""What is installed, and which kernel runs."""

from __future__ import annotations

import platform

from neat_bridge.pixels.backends import kernel_name

__version__ = "0.1.0"

_OPENCV_WHEELS = (
    "opencv-python",
    "opencv-python-headless",
    "opencv-contrib-python",
    "opencv-contrib-python-headless",
)
_LIBRARIES = ("numpy", "torch", "torchvision", *_OPENCV_WHEELS, "av", "pillow", "PyGObject")


def info() -> dict[str, str]:
    """Return the versions and the kernel in use, without importing any other library.

    Returns:
        `neat_bridge`, `kernel`, `python` and `platform`, then the version of each installed library
        that this one works with, under its name on PyPI. `kernel` is an instruction set ("scalar",
        "avx2", "avx512" or "neon"), or "torch" if the C++ kernels were not built.
    """
    from importlib import metadata  # Slow to import, and nothing else needs it.

    facts = {
        "neat_bridge": __version__,
        "kernel": kernel_name(),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
    }
    for name in _LIBRARIES:
        try:
            facts[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return facts
