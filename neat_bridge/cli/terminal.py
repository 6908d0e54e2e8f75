"""What the commands show a person or a script: statuses, messages, JSON and a progress bar."""

from __future__ import annotations

import json
import os
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from typing import Any, TextIO

from neat_bridge.conversion.report import printable

FAILED = 1
# What a shell reports for SIGINT and SIGPIPE.
INTERRUPTED = 130
PIPE_CLOSED = 141

_STDERR = 2
_REDRAW_SECONDS = 0.1
_BAR_CELLS = 30


def say(message: str) -> None:
    """Write a message to standard error, on one line."""
    line = printable(" ".join(part.strip() for part in message.splitlines()))
    print(f"neat-bridge: {line}", file=sys.stderr, flush=True)


def print_json(name: str, version: int, fields: Mapping[str, Any]) -> None:
    """Write a document of the format `name` to standard output."""
    print(json.dumps({"format": name, "version": version, **fields}, indent=1), flush=True)


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Drop what C libraries write to standard error, and shorten Python's warnings to a line.

    FFmpeg, libpng and OpenCV share no switch for this, and their lines can hold a password.
    """
    sys.stderr.flush()
    with (
        open(os.dup(_STDERR), "w", errors="backslashreplace") as real,
        open(os.devnull, "wb") as nowhere,
        redirect_stderr(real),
        warnings.catch_warnings(),
    ):
        warnings.showwarning = lambda message, *_, **__: say(str(message))
        os.dup2(nowhere.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(real.fileno(), _STDERR)


class Progress:
    """A bar on standard error if that is a terminal, wiped at the end.

    Args:
        total: How many frames are expected, or None for a count with no bar.
    """

    def __init__(self, total: int | None) -> None:
        self._total = total
        self._visible = sys.stderr.isatty()
        self._drawn = ""
        self._due = 0.0

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._drawn:
            # The terminal's echo of Ctrl-C follows the bar.
            print("\r" + " " * len(self._drawn + "^C"), end="\r", file=sys.stderr, flush=True)

    def show(self, done: int) -> None:
        """Redraw for `done` frames, unless that was done a moment ago."""
        now = time.monotonic()
        if not self._visible or now < self._due:
            return
        self._due = now + _REDRAW_SECONDS
        if self._total is None or done > self._total:
            text = f"frame {done:,} (Ctrl-C stops, and reports)"
        else:
            filled = _BAR_CELLS * done // self._total
            text = f"{done:,}/{self._total:,} [{'#' * filled:-<{_BAR_CELLS}}]"
        self._drawn = text.ljust(len(self._drawn))[: (columns(sys.stderr) or 80) - len(" ^C")]
        print(f"\r{self._drawn}", end="", file=sys.stderr, flush=True)


def columns(stream: TextIO) -> int | None:
    """Return the width of the terminal that `stream` goes to, or None if it goes elsewhere."""
    try:
        return os.get_terminal_size(stream.fileno()).columns or None
    except OSError:
        return None
