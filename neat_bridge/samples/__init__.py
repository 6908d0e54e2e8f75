"""A clip and a photo that ship with the package. Both are CC0; see CREDITS.md beside them."""

from pathlib import Path

__all__ = ["clip_path", "photo_path"]


def clip_path() -> str:
    """Return the path of a pan over a cup of coffee.

    The clip is 60 frames of 1280x720 H.264 at 30 fps, tagged as limited-range BT.709. The path is
    a `str`, which every version of OpenCV takes.
    """
    return str(Path(__file__).with_name("coffee.mp4"))


def photo_path() -> str:
    """Return the path of a JPEG of a tabby cat, 451 pixels wide and 300 high."""
    return str(Path(__file__).with_name("chelsea.jpg"))
