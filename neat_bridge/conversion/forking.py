"""Keep conversions that go through torch from hanging a forked child.

GNU OpenMP's threads do not survive a fork, and the thread that forked waits for them for ever at
its next parallel operation. Nothing tells whether the parent had started them.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from neat_bridge._lazy import torch

forking_thread: int | None = None


def _note_fork() -> None:
    global forking_thread
    forking_thread = threading.get_ident() if sys.modules.get("torch") else None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def may_have_lost_threads() -> bool:
    """Tell whether this thread came through a fork, with torch set to use several threads."""
    return forking_thread == threading.get_ident() and torch.get_num_threads() > 1


@contextmanager
def on_one_thread(work: AbstractContextManager[None]) -> Iterator[None]:
    """Enter `work` with torch on one thread, and give the program its own setting back."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with work:
            yield
    finally:
        torch.set_num_threads(threads)
