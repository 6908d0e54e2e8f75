"""What a source is, and how to name it without its password."""

from __future__ import annotations

import enum
import numbers
import os
import re
from typing import Any, NamedTuple

from neat_bridge._lazy import is_instance
from neat_bridge._shortages import descriptor_shortage
from neat_bridge.errors import BridgeError, BridgeTypeError, BridgeValueError, SourceError
from neat_bridge.metadata.parsing import as_int

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# Not the "%20d" of a name with escaped spaces.
_SEQUENCE = re.compile(r"%(0\d+|\d)?d")
# Up to the last "@", since people paste passwords that hold "@" and "/" unescaped.
_USER_PASSWORD = re.compile(r"(://[^/:]*:).*(?=@)", re.DOTALL)
_USER_TOKEN = re.compile(r"(://)[^/:]+(?=@[^@]*$)")
_PARAMETER = re.compile(r"((?:pass\w*|pwd|pw|token|key|secret|auth|sig\w*)=)[^&;]*", re.IGNORECASE)


class Kind(enum.Enum):
    """The kinds of source. A pipe, a device node or an image sequence is a `Stream` too."""

    File = enum.auto()
    Stream = enum.auto()
    Camera = enum.auto()
    Opened = enum.auto()


class Source(NamedTuple):
    """A source, with the `name` that messages give it."""

    kind: Kind
    target: Any
    name: str

    @property
    def opening(self) -> str:
        """The task of opening it, as a message names it."""
        return f"Opening {self.name}"

    @property
    def reading(self) -> str:
        """The task of reading it, as a message names it."""
        return f"Reading {self.name}"

    def error(self, problem: str, remedy: str) -> SourceError:
        """Return the error "NAME problem. Remedy."."""
        return SourceError(f"{self.name} {problem}. {remedy}.")

    def unopened(self, reason: str = "") -> BridgeError:
        """Return the error for a source that will not open."""
        if (error := descriptor_shortage(self.opening)) is not None:
            return error
        remedy = {
            Kind.File: "Check that it is a whole video file",
            Kind.Camera: "Check that it is connected, permitted and not in use",
        }.get(self.kind, "Check the address, the login, and that it is being served")
        return self.error(f"cannot be opened{f' ({reason})' if reason else ''}", remedy)

    def stalled(self, timeout: float | None) -> SourceError:
        """Return the error for a source that has stopped sending."""
        remedy = "Check that it is still sending, or raise timeout="
        return self.error(f"timed out: it gave no frame for {timeout:g} s", remedy)

    def __repr__(self) -> str:
        return self.name


def hide_password(text: str) -> str:
    """Return a URL with *** for its password, and for parameters that look like secrets."""
    if not _URL.search(text):
        return text
    text = _USER_TOKEN.sub(r"\1***", _USER_PASSWORD.sub(r"\1***", text))
    return _PARAMETER.sub(r"\1***", text)


def parse_source(value: Any) -> Source:
    """Tell what kind of source `value` is. A path must exist."""
    if is_instance(value, "cv2", "VideoCapture"):
        return Source(Kind.Opened, value, "The cv2.VideoCapture")
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        index = as_int(value, "The camera index", 0)
        if index >= 1 << 31:
            raise BridgeValueError(f"The camera index is {index}. The first camera is 0.")
        return Source(Kind.Camera, index, f"Camera {index}")
    if not isinstance(value, (str, os.PathLike)):
        raise BridgeTypeError(
            f"The source is a {type(value).__name__}. Pass a path, a URL, a camera index, or an "
            "open cv2.VideoCapture."
        )
    text = os.fsdecode(value)
    name = hide_password(text).encode(errors="backslashreplace").decode()
    if "\0" in text:
        raise BridgeValueError(f"The source {name!r} holds a null character. Remove it.")
    if _URL.match(text):
        return _stream(text, name)
    # Absolute, since FFmpeg takes what precedes a colon in a relative path for a protocol.
    path = os.path.abspath(text)
    if os.path.isfile(path):
        if path.lower().endswith(".txt"):  # FFmpeg would draw it, as ANSI art.
            raise SourceError(f"{name!r} is text, not a video. Pass the video's own path.")
        return Source(Kind.File, path, name)
    if os.path.isdir(path):
        raise SourceError(f"{name!r} is a folder. Pass one video, or a pattern such as '%04d.png'.")
    if os.path.exists(path) or _SEQUENCE.search(text):
        return _stream(path, name)
    if re.search(r":.*@", text):
        # A URL with a slip in its scheme, or one that pathlib has taken a slash from.
        name = f"...@{text.rpartition('@')[2]}"
    if ":" in text:
        name = _PARAMETER.sub(r"\1***", name)
    remedy = f"For a camera, pass the integer {text}" if text.isdecimal() else "Check the path"
    raise SourceError(f"{name!r} is neither a file nor a URL. {remedy}.")


def is_utf8(text: str) -> bool:
    """Tell whether `text` is free of the surrogates that stand for undecodable bytes."""
    return not re.search("[\ud800-\udfff]", text)


def _stream(target: str, name: str) -> Source:
    if not is_utf8(target):
        raise BridgeValueError(f"The source {name} is not valid UTF-8. Rename or escape it.")
    return Source(Kind.Stream, target, name)
