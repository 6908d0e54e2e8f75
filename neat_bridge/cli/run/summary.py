"""A run's findings, as text or as the fields of versioned JSON."""

from __future__ import annotations

import json
import sys
from statistics import fmean, median
from typing import Any

from neat_bridge._lazy import torch
from neat_bridge.cli.run.presets import Preset
from neat_bridge.cli.run.sources import Source
from neat_bridge.cli.run.timing import Result
from neat_bridge.cli.run.usual import has_torch
from neat_bridge.cli.terminal import columns
from neat_bridge.conversion.collector import ConversionTraceCollector
from neat_bridge.conversion.report import align, counted, format_bytes, printable
from neat_bridge.environment import gpu_facts
from neat_bridge.pixels.backends import kernel_name

FORMAT = "neat_bridge.run"
VERSION = 1
# In the first calls, page faults can make the usual code look several times slower than it is.
_FEWEST_FOR_A_RATIO = 10


def as_fields(source: Source, preset: Preset, result: Result) -> dict[str, Any]:
    """Return the findings as JSON's types."""
    frame = result.first_frame
    return {
        "source": source.name,
        "backend": source.backend,
        "width": frame.width(),
        "height": frame.height(),
        "pixel_format": frame.fmt.label if frame.fmt else None,
        "frames": len(result.ours_ms),
        "interrupted": result.interrupted,
        "error": str(result.failure) if result.failure else None,
        "preset": preset.name,
        "input_shape": list(result.first_input.shape),
        "kernel": kernel_name(),
        "device": preset.gpu or "cpu",
        **_gpu_fields(preset.gpu),
        "decoded_on": str(frame.device),
        "model": has_torch(),
        "threads": preset.threads,
        "ms_per_frame": median(result.ours_ms),
        "usual": _comparison(source, result),
        "why_no_usual": result.why_no_usual,
        "trace": json.loads(result.log.to_json()),
    }


def _gpu_fields(gpu: str | None) -> dict[str, str | None]:
    facts = {}
    if gpu is not None:
        with torch.cuda.device(gpu):
            facts = gpu_facts()
    return {name: facts.get(name) for name in ("gpu", "gpu_backend")}


def _comparison(source: Source, result: Result) -> dict[str, Any] | None:
    if result.usual is None:
        return None
    return {
        "name": "to_ndarray, then " * (source.backend == "av") + result.usual.name,
        "ms_per_frame": median(result.usual_ms),
        "ratio": median(result.usual_ms) / median(result.ours_ms),
        "largest_difference": max(result.largest_differences),
        "mean_difference": fmean(result.mean_differences),
    }


def as_text(source: Source, preset: Preset, result: Result) -> str:
    """Return the findings for a person to read."""
    found = as_fields(source, preset, result)
    _, height, width = found["input_shape"]
    count = counted(found["frames"], "repeat" if source.still else "frame")
    picture = f"{found['width']}x{found['height']} {found['pixel_format'].upper()}"
    decoder = source.backend + " with NVDEC" * (found["decoded_on"] != "cpu")
    place = f", on {preset.gpu} ({found['gpu']})" if preset.gpu else ""
    return "\n".join(
        [
            printable(f"Source: {source.name}, {picture}, decoded by {decoder}"),
            printable(f"Preset: {preset.name}, to {width}x{height}{place}"),
            *["torch is not installed, so the inputs are ndarrays and no model is run."]
            * (not found["model"]),
            "",
            "The first frame's trace:",
            _trace_table(result.log, columns(sys.stdout)),
            "",
            f"Time per frame after decoding (median of {count}, "
            f"{counted(preset.threads, 'thread')}):",
            *_race_lines(found),
        ]
    )


def _trace_table(log: ConversionTraceCollector, width: int | None) -> str:
    """Return the trace's report, with fewer columns where its rows would wrap."""
    full = log.report()
    if width is None or max(map(len, full.splitlines())) <= width:
        return full
    rows = [(t.stage, t.kind.name, format_bytes(t.bytes_copied), t.dst_desc) for t in log.traces]
    table = align([("stage", "kind", "copied", "to"), *rows], right=[2])
    cut = (row if len(row) <= width else f"{row[: width - 3]}..." for row in table)
    return "\n".join([*cut, f"total: {log.totals}"])


def _race_lines(found: dict[str, Any]) -> list[str]:
    path = "torch path" if found["kernel"] == "torch" else f"{found['kernel']} kernel"
    if found["gpu"]:
        on_gpu = "cuda kernel" if found["gpu_backend"] == "cuda" else "torch path"
        # Which side of the upload resizes a frame from the host is in the trace.
        path = "to the GPU" if found["decoded_on"] == "cpu" else on_gpu
    ours, usual = [f"  neat_bridge ({path})", f"{found['ms_per_frame']:.2f} ms"], found["usual"]
    if usual is None:
        return [*align([ours]), f"Not compared with the usual code. {found['why_no_usual']}"]
    ratio = usual["ratio"]
    verdict = f"{ratio:.1f}x as fast" if ratio >= 1 else f"takes {1 / ratio:.1f}x as long"
    if found["frames"] < _FEWEST_FOR_A_RATIO:
        verdict = "(too few frames)"
    theirs = [f"  usual ({usual['name']})", f"{usual['ms_per_frame']:.2f} ms", ""]
    lines = [
        *align([[*ours, verdict], theirs], right=[1]),
        f"Difference between the two, in levels of 255: largest "
        f"{usual['largest_difference']:.2f}, mean {usual['mean_difference']:.2f}",
    ]
    if found["backend"] == "av":
        lines.append(
            "The usual code's RGB is FFmpeg's, which rounds and fills in chroma its own way."
        )
    return lines
