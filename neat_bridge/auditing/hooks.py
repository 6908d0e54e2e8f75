"""Set every hook for the first audit that opens, and restore them after the last."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from neat_bridge._lazy import when_imported
from neat_bridge.auditing import numpy_hook, opencv_hook, pillow_hook
from neat_bridge.auditing.patching import patch
from neat_bridge.auditing.watch import Watch, open_watches
from neat_bridge.conversion.scopes import trace

_TORCH_MODE = "neat_bridge.auditing.torch_mode"


class _Thread(threading.local):
    audits = 0


_thread = _Thread()
_lock = threading.RLock()
_open: list[Watch] = []
_undo = ExitStack()


def _after_fork() -> None:
    """Stop recording in a child, whose findings would reach nobody."""
    global _lock
    _lock = threading.RLock()
    for watch in _open:
        watch.is_open = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def watching(watch: Watch) -> Iterator[None]:
    """Feed `watch` from this thread, and from the threads that it starts."""
    with ExitStack() as stack:
        stack.callback(_close, watch)
        with _lock:
            _open.append(watch)
            if len(_open) == 1:
                _install()
            numpy_hook.observe(min(other.min_bytes for other in _open))
        stack.enter_context(_on_this_thread([watch]))
        yield


def _close(watch: Watch) -> None:
    with _lock:
        watch.is_open = False
        _open.remove(watch)
        if not _open:
            _undo.close()
        numpy_hook.observe(min((other.min_bytes for other in _open), default=None))


def _install() -> None:
    patch(_undo, threading.Thread, "start", _following(threading.Thread.start))
    when_imported(
        _undo,
        {
            "cv2": functools.partial(opencv_hook.install, _undo),
            "PIL.Image": functools.partial(pillow_hook.install, _undo),
            "multiprocessing.process": _count_children,
            "torch": _install_torch,
        },
    )


def _install_torch(_: object) -> None:
    from neat_bridge.auditing import torch_mode

    torch_mode.spare_attention(_undo)
    _watch_torch()


def _watch_torch() -> None:
    # While another thread is still importing torch, this waits for it.
    if _thread.audits and sys.modules.get("torch") is not None:
        from neat_bridge.auditing import torch_mode

        torch_mode.enter()


@contextmanager
def _on_this_thread(watches: list[Watch]) -> Iterator[None]:
    def leave() -> None:
        _thread.audits -= 1
        if not _thread.audits and hasattr(sys.modules.get(_TORCH_MODE), "leave"):
            sys.modules[_TORCH_MODE].leave()

    with ExitStack() as stack:
        _thread.audits += 1
        stack.callback(leave)
        _watch_torch()
        numpy_hook.install(stack)
        for watch in watches:
            stack.enter_context(trace(watch))
        yield


def _following(start: Callable[[Any], None]) -> Callable[[Any], None]:
    @functools.wraps(start)
    def wrapped(thread: Any) -> None:
        watches = open_watches()
        if watches and thread.ident is None:
            sites = [watch.site() for watch in watches]
            run, own_run = thread.run, vars(thread).get("run")

            def watched_run() -> None:
                del thread.run
                if own_run is not None:
                    thread.run = own_run
                for watch, site in zip(watches, sites, strict=True):
                    watch.fallback = site
                with _on_this_thread(watches):
                    run()

            thread.run = watched_run
        start(thread)

    return wrapped


def _count_children(module: Any) -> None:
    start = module.BaseProcess.start

    @functools.wraps(start)
    def wrapped(process: Any) -> None:
        start(process)
        for watch in open_watches():
            watch.log.child_processes += 1

    patch(_undo, module.BaseProcess, "start", wrapped)
