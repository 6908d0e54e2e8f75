"""A trace as a table, for a terminal or a notebook."""

from __future__ import annotations

import html
import os
from collections.abc import Container, Sequence
from typing import NamedTuple

from neat_bridge.conversion.kinds import ConversionKind, ConversionTrace


class Totals(NamedTuple):
    """Sums over a collector's entries.

    Attributes:
        conversions: How many ran.
        copies: How many of those wrote new bytes.
        bytes_copied: The bytes that they wrote.
        elapsed_us: Their wall time in microseconds.
        refused: How many more were refused.
    """

    conversions: int = 0
    copies: int = 0
    bytes_copied: int = 0
    elapsed_us: int = 0
    refused: int = 0

    def including(self, entry: ConversionTrace) -> Totals:
        """Return the totals after one more conversion."""
        return Totals(
            self.conversions + 1,
            self.copies + entry.kind.copies,
            self.bytes_copied + entry.bytes_copied,
            self.elapsed_us + entry.elapsed_us,
            self.refused,
        )

    def __str__(self) -> str:
        text = (
            f"{counted(self.conversions, 'conversion')}, "
            f"{counted(self.copies, 'copy', 'copies')}, "
            f"{format_bytes(self.bytes_copied)} in {self.elapsed_us:,} us"
        )
        return f"{text}, {self.refused} refused" if self.refused else text


class Snapshot(NamedTuple):
    """A collector's state at one moment."""

    traces: list[ConversionTrace]
    refused: list[ConversionTrace]
    totals: Totals


KIND_COLORS = {
    ConversionKind.Reinterpret: "#2e8b57",
    ConversionKind.View: "#2e8b57",
    ConversionKind.Pack: "#d98a00",
    ConversionKind.Convert: "#3572c6",
    ConversionKind.Transfer: "#c2403a",
}
_HEADINGS = ("line", "stage", "kind", "copied", "us", "from", "to")
_NUMERIC = (3, 4)
_RIGHT = "right;white-space:nowrap"


def format_bytes(size: int) -> str:
    """Return a size in decimal units, such as "6.2 MB"."""
    if size < 1000:
        return f"{size} B"
    value = size / 1000
    for unit in ("kB", "MB", "GB"):
        if value < 999.95:
            return f"{value:.1f} {unit}"
        value /= 1000
    return f"{value:.1f} TB"


def counted(number: int, one: str, many: str = "") -> str:
    """Return a number with its noun."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def printable(text: str) -> str:
    """Escape the control characters that would break a row or drive a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def align(rows: Sequence[Sequence[str]], right: Container[int] = ()) -> list[str]:
    """Pad rows of cells into lines. The columns numbered in `right` are right-aligned."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell.rjust(widths[number]) if number in right else cell.ljust(widths[number])
            for number, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]


def is_notebook_cell(path: str) -> bool:
    """Tell whether this is one of the names that IPython makes up for a cell."""
    folder, name = os.path.split(path)
    return os.path.basename(folder).startswith("ipykernel_") or name.startswith("<ipython-input")


def _short(location: str) -> str:
    path, _, line = location.rpartition(":")
    return f"cell:{line}" if is_notebook_cell(path) else os.path.basename(location)


def _rows(snapshot: Snapshot) -> list[tuple[ConversionTrace, list[str]]]:
    entries = [(entry, "") for entry in snapshot.traces]
    entries += [(entry, " (refused)") for entry in snapshot.refused]
    return [
        (
            entry,
            [
                _short(entry.location),
                entry.stage,
                entry.kind.name + mark,
                format_bytes(entry.bytes_copied),
                f"{entry.elapsed_us:,}",
                entry.src_desc,
                entry.dst_desc,
            ],
        )
        for entry, mark in entries
    ]


def _footer(snapshot: Snapshot) -> str:
    dropped = snapshot.totals.conversions - len(snapshot.traces)
    return f"total: {snapshot.totals}" + (f" ({dropped:,} earlier rows not kept)" * (dropped > 0))


def as_text(snapshot: Snapshot) -> str:
    """Return the table as aligned text."""
    rows = [_HEADINGS, *(cells for _, cells in _rows(snapshot))]
    return "\n".join([*align(rows, _NUMERIC), _footer(snapshot)])


def as_html(snapshot: Snapshot) -> str:
    """Return the table as HTML, with a bar for the bytes of each row."""
    rows = _rows(snapshot)
    largest = max((entry.bytes_copied for entry, _ in rows), default=0) or 1

    def line(tag: str, cells: Sequence[str], bar: str) -> str:
        parts = [
            f'<{tag} style="text-align:{"left" if number not in _NUMERIC else _RIGHT};'
            f'padding:2px 8px">{html.escape(cell)}</{tag}>'
            for number, cell in enumerate(cells)
        ]
        parts.insert(_NUMERIC[-1], f'<{tag} style="min-width:90px">{bar}</{tag}>')
        return f"<tr>{''.join(parts)}</tr>"

    body = "".join(
        line(
            "td",
            cells,
            f'<div style="height:10px;background:{KIND_COLORS[entry.kind]};'
            f"opacity:{1 if number < len(snapshot.traces) else 0.3};"
            f'width:{100 * entry.bytes_copied / largest:.1f}%"></div>',
        )
        for number, (entry, cells) in enumerate(rows)
    )
    return (
        f'<table style="font-size:12px"><thead>{line("th", _HEADINGS, "")}</thead>'
        f"<tbody>{body}</tbody></table><p>{html.escape(_footer(snapshot))}</p>"
    )
