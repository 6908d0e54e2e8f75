"""The collector: trace entries and their exact totals."""

from __future__ import annotations

import os
import threading
from collections import deque
from pathlib import Path

from neat_bridge._shortages import shortage
from neat_bridge.conversion import report, serial
from neat_bridge.conversion.kinds import ConversionTrace
from neat_bridge.conversion.report import Snapshot, Totals
from neat_bridge.errors import SourceError
from neat_bridge.metadata.parsing import as_instance, as_int

# One lock for every collector, so that a forked child can replace it: the thread that held it
# at the fork does not exist there.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class ConversionTraceCollector:
    """Collects trace entries. One collector can serve many threads.

    Args:
        max_entries: Keep only this many of the latest entries, and of the latest refusals.
            The totals still count every one.
    """

    def __init__(self, max_entries: int | None = None) -> None:
        bound = None if max_entries is None else as_int(max_entries, "max_entries", 0)
        self._traces: deque[ConversionTrace] = deque(maxlen=bound)
        self._refused: deque[ConversionTrace] = deque(maxlen=bound)
        self._totals = Totals()

    @property
    def traces(self) -> list[ConversionTrace]:
        """The conversions that ran, oldest first, as a new list."""
        return self._snapshot().traces

    @property
    def refused(self) -> list[ConversionTrace]:
        """The conversions that were refused, oldest first, as a new list."""
        return self._snapshot().refused

    @property
    def totals(self) -> Totals:
        """Exact totals, dropped entries included."""
        return self._totals

    @property
    def bytes_copied(self) -> int:
        """Bytes written by every conversion that ran."""
        return self._totals.bytes_copied

    def add(self, trace: ConversionTrace) -> None:
        """Record a conversion that ran."""
        as_instance(trace, ConversionTrace, "trace")
        with _lock:
            self._traces.append(trace)
            self._totals = self._totals.including(trace)

    def add_refused(self, trace: ConversionTrace) -> None:
        """Record a conversion that was refused."""
        as_instance(trace, ConversionTrace, "trace")
        with _lock:
            self._refused.append(trace)
            self._totals = self._totals._replace(refused=self._totals.refused + 1)

    def clear(self) -> None:
        """Forget every entry, refusal and total."""
        with _lock:
            self._traces.clear()
            self._refused.clear()
            self._totals = Totals()

    def report(self) -> str:
        """Return an aligned table with a row per entry, and the totals."""
        return report.as_text(self._snapshot())

    def to_json(self) -> str:
        """Return the entries and totals as versioned JSON, which `from_json` reads."""
        return serial.to_json(self._snapshot())

    @staticmethod
    def from_json(text: str | bytes) -> ConversionTraceCollector:
        """Return a collector with the entries and totals that `to_json` wrote."""
        snapshot, log = serial.from_json(text), ConversionTraceCollector()
        log._traces.extend(snapshot.traces)
        log._refused.extend(snapshot.refused)
        log._totals = snapshot.totals
        return log

    def to_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the entries as a timeline that Perfetto and chrome://tracing open."""
        try:
            Path(path).write_text(serial.to_chrome_trace(self._snapshot()), encoding="utf-8")
        except (OSError, TypeError, ValueError) as error:
            unwritable = SourceError(f"Cannot write {path!r} ({error}). Give another path.")
            raise shortage(error, "to_chrome_trace") or unwritable from None

    def _snapshot(self) -> Snapshot:
        with _lock:
            return Snapshot(list(self._traces), list(self._refused), self._totals)

    def _repr_html_(self) -> str:
        return report.as_html(self._snapshot())

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._totals}>"
