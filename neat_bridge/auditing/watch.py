"""One open audit, as a member of the trace scope: it charges each copy to the user's line."""

from __future__ import annotations

import sys
import threading
import time
from dataclasses import replace

from neat_bridge.auditing.findings import Copy, Sighting, Site
from neat_bridge.auditing.frames import calling_frame, user_site
from neat_bridge.auditing.log import AuditLog
from neat_bridge.conversion.collector import ConversionTraceCollector
from neat_bridge.conversion.kinds import ConversionTrace
from neat_bridge.conversion.scopes import SCOPE


class Watch(ConversionTraceCollector):
    """Passes this library's entries on to a log, and marks the scope as audited, until closed.

    Attributes:
        home: An installed package that counts as the user's code.
    """

    def __init__(self, log: AuditLog, min_bytes: int, home: str, opened_at: Site) -> None:
        super().__init__(0)
        self.log = log
        self.min_bytes = min_bytes
        self.home = home
        self.is_open = True
        self._opened_at = opened_at
        self._thread = threading.local()

    @property
    def fallback(self) -> Site:
        """The line to charge on this thread when none of the user's is on its stack."""
        return getattr(self._thread, "site", self._opened_at)

    @fallback.setter
    def fallback(self, site: Site) -> None:
        self._thread.site = site

    def site(self) -> Site:
        """Return the user's line behind the current call."""
        return user_site(calling_frame(), self.home, self.fallback, foreign=False) or self.fallback

    def add(self, trace: ConversionTrace) -> None:
        """Pass on one of this library's conversions."""
        if (entry := self._relocated(trace)) is not None:
            self.log.add(entry)

    def add_refused(self, trace: ConversionTrace) -> None:
        """Pass on a refusal."""
        if (entry := self._relocated(trace)) is not None:
            self.log.add_refused(entry)

    def _relocated(self, trace: ConversionTrace) -> ConversionTrace | None:
        # Under trace(log), the gate has given the entry to the log already.
        if not self.is_open or self.log in SCOPE.get().collectors:
            return None
        site = self.site()
        return replace(trace, location=f"{site.file}:{site.line}")


def open_watches() -> list[Watch]:
    """Return the audits that the current thread or task is inside."""
    members = SCOPE.get().collectors
    return [watch for watch in members if isinstance(watch, Watch) and watch.is_open]


def is_watched() -> bool:
    """Tell whether a call is inside an audit, and is running rather than being compiled."""
    # torch.compile would trace the hook, and split the user's graph at each of its steps.
    is_compiling = getattr(sys.modules.get("torch.compiler"), "is_compiling", None)
    return not (is_compiling is not None and is_compiling()) and bool(open_watches())


def record(copy: Copy, start_ns: int | None = None, by_allocation: bool = False) -> None:
    """Give a copy that has just ended to every open audit.

    One that was found `by_allocation` has no duration, and is subject to each audit's threshold.
    """
    end_ns = start_ns if by_allocation and start_ns else time.perf_counter_ns()
    scope, caller = SCOPE.get(), calling_frame()
    when = (start_ns or end_ns, end_ns, threading.get_native_id())
    for watch in open_watches():
        if by_allocation and copy.size < watch.min_bytes:
            continue
        if (site := user_site(caller, watch.home, watch.fallback, foreign=True)) is not None:
            watch.log._sighted(Sighting(copy, site, scope.stages, scope.policy, *when))
