"""An audit as a table for a terminal, and the wording that the HTML page shares with it."""

from __future__ import annotations

import os
import string
from collections import Counter
from typing import NamedTuple

from neat_bridge.auditing.findings import AuditFinding, AuditLine
from neat_bridge.conversion.report import (
    Totals,
    align,
    counted,
    format_bytes,
    is_notebook_cell,
    printable,
)

HEADINGS = ("line", "bytes", "calls", "kind", "library", "operation", "source")
NUMERIC = (1, 2)
_MAX_SOURCE = 100


class Summary(NamedTuple):
    """An audit's state at one moment."""

    lines: list[AuditLine]
    totals: Totals
    child_processes: int

    @property
    def bytes_allocated(self) -> int:
        """Bytes of the allocations that are not known to be copies."""
        return sum(line.bytes_allocated for line in self.lines)


def short_names(lines: list[AuditLine]) -> dict[str, str]:
    """Name each file by its base name, or in full where two share one.

    A notebook cell's file has a meaningless name, so cells are lettered if there are several.
    """
    names = {line.file: os.path.basename(line.file) for line in lines}
    uses = Counter(names.values())
    names = {file: name if uses[name] == 1 else file for file, name in names.items()}
    cells = list(filter(is_notebook_cell, names))
    letters = (f"cell {letter}" for letter in string.ascii_uppercase)
    return names | dict(zip(cells, letters if len(cells) > 1 else ["cell"], strict=False))


def cells(found: AuditFinding) -> list[str]:
    """Return a finding's bytes, calls, kind, library and operation."""
    return [
        "~" * (found.kind is None) + format_bytes(found.size_bytes),
        f"{found.calls:,}",
        "allocation" if found.kind is None else found.kind.name,
        f"{found.library} via {found.via}" if found.via else found.library,
        f"{found.operation} [{', '.join(found.stages)}]" if found.stages else found.operation,
    ]


def footer(summary: Summary) -> list[str]:
    """Return the total, then whatever qualifies it."""
    totals, copying = summary.totals, sum(line.bytes_copied > 0 for line in summary.lines)
    notes = [
        f"total: {format_bytes(totals.bytes_copied)} in {counted(totals.copies, 'copy', 'copies')}"
        f" on {counted(copying, 'line')}"
        if totals.copies
        else "total: no copies seen"
    ]
    if totals.refused:
        notes[0] += f", {totals.refused:,} refused"
    if summary.bytes_allocated:
        notes.append(
            f"~ marks {format_bytes(summary.bytes_allocated)} more that was only seen to be "
            "allocated, and may not be a copy."
        )
    if summary.child_processes:
        notes.append(
            f"{counted(summary.child_processes, 'child process', 'child processes')} ran unseen. "
            "To audit a DataLoader, give it num_workers=0."
        )
    return notes


def as_text(summary: Summary) -> str:
    """Return a row per operation, grouped by line, with advice under the line that it is for."""
    names = short_names(summary.lines)
    rows: list[list[str]] = []
    advice_after: dict[int, str] = {}
    for line in summary.lines:
        source = line.source.expandtabs(4)
        source = source if len(source) <= _MAX_SOURCE else source[: _MAX_SOURCE - 3] + "..."
        first, *others = map(cells, line.findings)
        rows.append([f"{names[line.file]}:{line.line}", *first, source])
        rows.extend(["", *other, ""] for other in others)
        advice_after[len(rows)] = line.advice
    text: list[str] = []
    for number, row in enumerate(align([HEADINGS, *rows], NUMERIC) if rows else []):
        text.append(row)
        if advice_after.get(number):
            text.append(f"    advice: {printable(advice_after[number])}")
    return "\n".join(text + footer(summary))
