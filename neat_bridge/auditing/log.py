"""The audit's collector: a trace, and exact sums for each line of source."""

from __future__ import annotations

import linecache
import operator
import os
from collections import deque
from dataclasses import replace
from pathlib import Path

from neat_bridge._shortages import shortage
from neat_bridge.auditing import advice, page, serial, table
from neat_bridge.auditing.findings import (
    AuditFinding,
    AuditLine,
    Copy,
    Hint,
    Origin,
    Sighting,
    Site,
)
from neat_bridge.conversion import collector
from neat_bridge.conversion.collector import ConversionTraceCollector
from neat_bridge.conversion.kinds import ConversionTrace
from neat_bridge.conversion.report import Snapshot, Totals
from neat_bridge.errors import SourceError

DEFAULT_MAX_ENTRIES = 1000
# Labels can differ on every call ("frame 17"), and memory must not grow with calls.
_MAX_STAGES = 4
# A large copy empties the processor's caches, so summing after each one costs several times more.
_BATCH = 64

_Place = tuple[str, int]


class AuditLog(ConversionTraceCollector):
    """What `audit` gives: a collector that also sums its copies by line of source.

    Args:
        max_entries: Keep only this many of the latest single entries in `traces`; None keeps them
            all. `lines` and the totals count every one.

    Attributes:
        child_processes: How many `multiprocessing` children, such as DataLoader workers, were
            started. Their copies are not seen.
    """

    def __init__(self, max_entries: int | None = DEFAULT_MAX_ENTRIES) -> None:
        super().__init__(max_entries)
        self.child_processes = 0
        self._pending: deque[Sighting] = deque()
        # Grouped, but not summed yet. Kept here so that a Ctrl-C amid the sums loses no batch.
        self._alike: dict[tuple[Copy, Site, tuple[str, ...]], list[Sighting]] = {}
        # Summed, but not made into entries yet: most are dropped before anyone asks for them.
        self._unlisted: deque[Sighting] = deque(maxlen=self._traces.maxlen)
        # In the order of first occurrence, from which the advice reads chains of steps.
        self._findings: dict[Origin, AuditFinding] = {}
        self._hints: dict[Origin, Hint] = {}
        self._sources: dict[_Place, str] = {}
        self._stored_advice: dict[_Place, str] = {}

    @property
    def lines(self) -> list[AuditLine]:
        """The lines that copy or allocate, largest first, as a new list."""
        self._settle()
        with collector._lock:
            findings, sources = dict(self._findings), dict(self._sources)
            tips = advice.by_line(findings, self._hints) | self._stored_advice
        grouped: dict[_Place, list[AuditFinding]] = {}
        for origin, found in sorted(findings.items(), key=lambda item: -item[1].size_bytes):
            grouped.setdefault(origin.site[:2], []).append(found)
        lines = [
            AuditLine(*place, sources[place], tuple(found), tips.get(place, ""))
            for place, found in grouped.items()
        ]
        return sorted(lines, key=lambda line: (-line.size_bytes, line.file, line.line))

    @property
    def totals(self) -> Totals:
        """Exact totals, dropped entries included."""
        self._settle()
        return self._totals

    @property
    def bytes_copied(self) -> int:
        """Bytes written by every copy."""
        return self.totals.bytes_copied

    @property
    def bytes_allocated(self) -> int:
        """Bytes of the allocations that are not known to be copies; not part of `bytes_copied`."""
        return sum(line.bytes_allocated for line in self.lines)

    def add(self, trace: ConversionTrace) -> None:
        """Record one of this library's conversions, against the line that its `location` names."""
        self._list()
        super().add(trace)
        if trace.kind.copies:
            file, _, line = trace.location.rpartition(":")
            site = Site(file, int(line)) if line.isdecimal() else Site(trace.location, 0)
            stage, _, operation = trace.stage.rpartition("/")
            origin = Origin(site, "neat_bridge", operation, trace.kind)
            self._count(origin, 1, trace.bytes_copied, stage)

    def clear(self) -> None:
        """Forget every entry, line and total."""
        with collector._lock:
            super().clear()
            self._pending.clear()
            self._alike.clear()
            self._unlisted.clear()
            self._findings.clear()
            self._sources.clear()
            self._hints.clear()
            self._stored_advice.clear()
            self.child_processes = 0

    def report(self) -> str:
        """Return a table of the lines that copy, largest first, with advice and totals."""
        return table.as_text(self._summary())

    def to_json(self) -> str:
        """Return a collector's versioned JSON, with the lines added under the key "audit"."""
        return serial.to_json(super().to_json(), self._summary())

    @staticmethod
    def from_json(text: str | bytes) -> AuditLog:
        """Return the audit that `to_json` wrote."""
        plain, log = ConversionTraceCollector.from_json(text), AuditLog(None)
        log._traces, log._refused, log._totals = plain._traces, plain._refused, plain._totals
        lines, log.child_processes = serial.from_json(text)
        log._stored_advice = {(line.file, line.line): line.advice for line in lines}
        for line in lines:
            log._sources[line.file, line.line] = line.source
            for found in line.findings:
                site = Site(line.file, line.line, found.via)
                log._findings[Origin(site, found.library, found.operation, found.kind)] = found
        return log

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained page of the annotated source, with a bar for each line."""
        markup = page.as_page(self._summary())
        try:
            # A file's name may hold bytes that are no text.
            Path(path).write_text(markup, "utf-8", "backslashreplace")
        except (OSError, TypeError, ValueError) as error:
            refusal = SourceError(f"Cannot write {path!r} ({error}). Give another path.")
            raise shortage(error, f"Writing {path!r}") or refusal from None

    def _sighted(self, sighting: Sighting) -> None:
        self._pending.append(sighting)
        if len(self._pending) >= _BATCH:
            self._settle()

    def _settle(self) -> None:
        """Sum the sightings that are waiting. Everything that reads the log calls this first."""
        with collector._lock:
            while self._pending:
                sighting = self._pending.popleft()
                self._alike.setdefault(sighting[:3], []).append(sighting)
                if sighting.copy.kind is not None:
                    self._unlisted.append(sighting)
            for (copy, site, stages), group in list(self._alike.items()):
                origin = Origin(site, copy.library, copy.operation, copy.kind)
                calls, size = len(group), len(group) * copy.size
                totals = self._totals
                if copy.kind is not None:
                    more = Totals(calls, calls, size, sum(map(_elapsed_us, group)))
                    totals = Totals(*map(operator.add, totals, more))
                if copy.hint is not None:
                    self._hints[origin] = copy.hint
                self._count(origin, calls, size, "/".join(stages))
                self._totals = totals
                del self._alike[copy, site, stages]

    def _list(self) -> None:
        """Bring the single entries up to date."""
        with collector._lock:
            self._settle()
            while self._unlisted:
                self._traces.append(_entry(self._unlisted.popleft()))

    def _snapshot(self) -> Snapshot:
        with collector._lock:
            self._list()
            return super()._snapshot()

    def _count(self, origin: Origin, calls: int, size: int, stage: str) -> None:
        place = origin.site[:2]
        source = self._sources.get(place)
        if source is None:
            source = linecache.getline(*place).strip()
        with collector._lock:
            self._sources[place] = source
            found = self._findings.get(origin) or AuditFinding(
                origin.operation, origin.kind, origin.library, origin.site.via, 0, 0
            )
            is_new = stage and stage not in found.stages and len(found.stages) < _MAX_STAGES
            self._findings[origin] = replace(
                found,
                calls=found.calls + calls,
                size_bytes=found.size_bytes + size,
                stages=(*found.stages, stage) if is_new else found.stages,
            )

    def _summary(self) -> table.Summary:
        return table.Summary(self.lines, self.totals, self.child_processes)

    def _repr_html_(self) -> str:
        return page.as_fragment(self._summary())

    def __repr__(self) -> str:
        self._settle()
        return super().__repr__()


def _elapsed_us(sighting: Sighting) -> int:
    return (sighting.end_ns - sighting.start_ns) // 1000


def _entry(sighting: Sighting) -> ConversionTrace:
    copy, site = sighting.copy, sighting.site
    assert copy.kind is not None
    return ConversionTrace(
        stage="/".join((*sighting.stages, f"{copy.library}.{copy.operation}")),
        kind=copy.kind,
        src_desc=copy.source,
        dst_desc=copy.target,
        bytes_copied=copy.size,
        elapsed_us=_elapsed_us(sighting),
        policy=sighting.policy,
        location=f"{site.file}:{site.line}",
        start_us=sighting.start_ns // 1000,
        thread=sighting.thread,
    )
