"""The thread that reads ahead."""

from __future__ import annotations

import contextvars
import threading
from collections import deque

from neat_bridge.capture.reader import Reader
from neat_bridge.memory.placed import Placed


class Prefetcher:
    """Runs a reader on a thread of its own, under the trace and policy now in force.

    The thread closes the reader when it stops, for whatever reason.

    Attributes:
        dropped: How many frames were replaced by a newer one before anyone took them.
    """

    def __init__(self, reader: Reader, depth: int, latest: bool) -> None:
        self.dropped = 0
        self._reader, self._depth, self._latest = reader, depth, latest
        # A reader gives up by itself after its timeout. This is for those that cannot, such as a
        # camera's driver, or a VideoCapture that the caller opened.
        timeout = reader.timeout
        self._patience = None if timeout is None else min(1.5 * timeout + 1, threading.TIMEOUT_MAX)
        self._ready: deque[Placed] = deque()
        self._error: BaseException | None = None
        self._finished = self._stopping = self._stuck = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(self._run,),
            name="neat_bridge.Capture",
            daemon=True,
        )
        self._thread.start()

    def read(self) -> Placed | None:
        """Return the next frame, or None at the end. A failure comes after the frames before it."""
        with self._changed:
            if not self._changed.wait_for(self._has_news, self._patience):
                self._stuck = True
                raise self._reader.source.stalled(self._reader.timeout)
            if self._ready:
                self._changed.notify_all()
                return self._ready.popleft()
            if self._error is None or self._stopping:
                return None
            try:
                raise self._error
            finally:
                self._error = None

    def close(self) -> None:
        """Stop the thread, and wait for the read that it is in. No read can be interrupted."""
        with self._changed:
            self._stopping = True
            self._ready.clear()
            self._changed.notify_all()
        # The garbage collector can call this on the very thread.
        if not self._stuck and threading.current_thread() is not self._thread:
            self._thread.join(self._patience)

    def _has_news(self) -> bool:
        return bool(self._ready) or self._finished or self._stopping

    def _has_room(self) -> bool:
        return self._latest or len(self._ready) < self._depth or self._stopping

    def _run(self) -> None:
        try:
            try:
                while self._read_one():
                    pass
            finally:
                self._reader.close()
        except BaseException as error:
            self._error = error
        with self._changed:
            self._finished = True
            self._changed.notify_all()

    def _read_one(self) -> bool:
        with self._changed:
            self._changed.wait_for(self._has_room)
        frame = None if self._stopping else self._reader.read()
        with self._changed:
            if frame is None or self._stopping:
                return False
            if self._latest:
                self.dropped += len(self._ready)
                self._ready.clear()
            self._ready.append(frame)
            self._changed.notify_all()
        return True
