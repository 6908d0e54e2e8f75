"""One open audit, as a member of the trace scope: it charges each copy to the user's line."""

from __future__ import annotations

import sys
import threading
import time
from dataclasses import replace

from neat_bridge.auditing.findings import Copy, Origin, Site
from neat_bridge.auditing.frames import user_site
from neat_bridge.auditing.log import AuditLog
from neat_bridge.conversion.collector import ConversionTraceCollector
from neat_bridge.conversion.kinds import ConversionTrace
from neat_bridge.conversion.scopes import SCOPE, Scope


class Watch(ConversionTraceCollector):
    """Passes this library's entries and other libraries' copies on to a log, until it is closed.

    Attributes:
        home: An installed package that counts as the user's code.
        fallback: The line to charge when none of the user's is on the stack.
        parent: The audit of the thread that started this one; closing it closes this.
    """

    def __init__(
        self, log: AuditLog, min_bytes: int, home: str, fallback: Site, parent: Watch | None = None
    ) -> None:
        super().__init__(0)
        self.log = log
        self.min_bytes = min_bytes
        self.home = home
        self.fallback = fallback
        self.parent: Watch = self if parent is None else parent.parent
        self.is_open = True

    def site(self, foreign: bool) -> Site | None:
        """Return the user's line behind the current call."""
        return user_site(sys._getframe(1), self.home, self.fallback, foreign)

    def add(self, trace: ConversionTrace) -> None:
        """Pass on one of this library's conversions."""
        if (entry := self._relocated(trace)) is not None:
            self.log.add(entry)

    def add_refused(self, trace: ConversionTrace) -> None:
        """Pass on a refusal."""
        if (entry := self._relocated(trace)) is not None:
            self.log.add_refused(entry)

    def add_foreign(self, copy: Copy, scope: Scope, start_ns: int, end_ns: int) -> None:
        """Record another library's copy, unless it is none of the user's doing."""
        if (site := self.site(foreign=True)) is None:
            return
        entry = copy.kind and ConversionTrace(
            stage="/".join((*scope.stages, f"{copy.library}.{copy.operation}")),
            kind=copy.kind,
            src_desc=copy.source,
            dst_desc=copy.target,
            bytes_copied=copy.size,
            elapsed_us=(end_ns - start_ns) // 1000,
            policy=scope.policy,
            location=f"{site.file}:{site.line}",
            start_us=start_ns // 1000,
            thread=threading.get_native_id(),
        )
        origin = Origin(site, copy.library, copy.operation, copy.kind)
        self.log._add_foreign(origin, copy, "/".join(scope.stages), entry)

    def _relocated(self, trace: ConversionTrace) -> ConversionTrace | None:
        # Under trace(log), the gate has given the entry to the log already.
        if not self.parent.is_open or self.log in SCOPE.get().collectors:
            return None
        site = self.site(foreign=False) or self.fallback
        return replace(trace, location=f"{site.file}:{site.line}")


def open_watches() -> list[Watch]:
    """Return the audits that the current thread or task is inside."""
    members = SCOPE.get().collectors
    return [watch for watch in members if isinstance(watch, Watch) and watch.parent.is_open]


def record(copy: Copy, start_ns: int | None = None, by_allocation: bool = False) -> None:
    """Give a copy that has just ended to every open audit.

    One that was found `by_allocation` has no duration, and is subject to each audit's threshold.
    """
    end_ns = start_ns if by_allocation and start_ns else time.perf_counter_ns()
    for watch in open_watches():
        if not by_allocation or copy.size >= watch.min_bytes:
            watch.add_foreign(copy, SCOPE.get(), start_ns or end_ns, end_ns)
