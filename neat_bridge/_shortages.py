"""Running out of memory or file descriptors, however a library reports it, as one of our errors."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from neat_bridge.errors import BridgeError, OutOfMemoryError, SourceError

_NO_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)
# torch, OpenCV and `threading` have no exception of their own for these.
_NO_MEMORY_TEXTS = (
    "can't allocate memory",
    "Cannot allocate memory",
    "Insufficient memory",
    "bad_alloc",
    "can't start new thread",
)


class OutOfDescriptorsError(SourceError):
    """The process or the system may open no more files. The file itself is not at fault."""


def shortage(error: BaseException, task: str) -> BridgeError | None:
    """Return our error if `error` says that memory or descriptors ran out during `task`."""
    if isinstance(error, BridgeError) or not isinstance(error, Exception):
        return None
    number = getattr(error, "errno", None)
    # The text of an error with a number can hold a file's name, which could say anything.
    text = "" if number else str(error)
    if number in _NO_DESCRIPTORS or "Too many open files" in text:
        return OutOfDescriptorsError(
            f"{task} ran out of file descriptors (too many open files). Close the captures, files "
            "and shared tensors that are no longer needed, or raise the limit with `ulimit -n`."
        )
    said = any(words in text for words in _NO_MEMORY_TEXTS)
    if said or number == errno.ENOMEM or isinstance(error, MemoryError):
        return OutOfMemoryError(f"{task} ran out of memory. Free some, or work on smaller frames.")
    return None


@contextmanager
def naming_shortages(task: str) -> Iterator[None]:
    """Raise `shortage` in place of an error that has one."""
    try:
        yield
    except Exception as error:
        if (ours := shortage(error, task)) is None:
            raise
        raise ours from None


def descriptor_shortage(task: str) -> BridgeError | None:
    """Return our error if no file can be opened now. For libraries that fail with no reason."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return shortage(error, task)
    return None
