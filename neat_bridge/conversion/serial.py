"""A trace as JSON: the library's own versioned format, and Chrome's timeline format."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

from neat_bridge.conversion.kinds import ConversionTrace
from neat_bridge.conversion.report import Snapshot, Totals
from neat_bridge.errors import BridgeValueError
from neat_bridge.metadata.parsing import as_instance, as_ints, check_version

FORMAT = "neat_bridge.trace"
VERSION = 1


def _plain(entry: ConversionTrace) -> dict[str, Any]:
    return asdict(entry) | {"kind": entry.kind.name, "policy": entry.policy.name}


def to_json(snapshot: Snapshot) -> str:
    """Return the snapshot in the current version of the format."""
    document = {
        "format": FORMAT,
        "version": VERSION,
        "totals": snapshot.totals._asdict(),
        "traces": [_plain(entry) for entry in snapshot.traces],
        "refused": [_plain(entry) for entry in snapshot.refused],
    }
    return json.dumps(document, indent=1)


def _entry(fields: Any) -> ConversionTrace:
    entry = ConversionTrace(**fields)
    for name in ("stage", "src_desc", "dst_desc", "location"):
        as_instance(getattr(entry, name), str, name)
    return entry


def from_json(text: str | bytes) -> Snapshot:
    """Read any version of the format up to the current one."""
    try:
        document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        check_version(document["version"], VERSION, "trace")
        return Snapshot(
            [_entry(fields) for fields in document["traces"]],
            [_entry(fields) for fields in document["refused"]],
            Totals(*as_ints([document["totals"][name] for name in Totals._fields], "totals")),
        )
    except BridgeValueError:
        raise
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise BridgeValueError(
            f"This is no trace ({type(error).__name__}: {error}). Pass the text of to_json()."
        ) from None


def to_chrome_trace(snapshot: Snapshot) -> str:
    """Return a slice per conversion and an instant per refusal, on their threads' tracks."""

    def event(entry: ConversionTrace, **shape: Any) -> dict[str, Any]:
        place = {"ts": entry.start_us, "pid": 1, "tid": entry.thread}
        return {"name": entry.stage, "cat": entry.kind.name, "args": _plain(entry)} | place | shape

    events = [event(entry, ph="X", dur=entry.elapsed_us) for entry in snapshot.traces]
    events += [event(entry, ph="i", s="t") for entry in snapshot.refused]
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})
