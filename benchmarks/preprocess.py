"""Letterboxing to 640, against its peers and the memory floor."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any

import cv2
import numpy as np

import neat_bridge as nb
from benchmarks import letterbox_peers as peers
from benchmarks.floor import floor, geometry_of
from benchmarks.harness import DOCS, FRAMES, SIZES, Table, one_thread, race

Size = tuple[int, int]
Times = dict[Size, dict[str, float]]

RULE = nb.Letterbox(peers.SIDE, peers.PAD)
IMAGENET = nb.CenterCrop(224, 256, antialias=True)
OUT_SHAPE = (3, peers.SIDE, peers.SIDE)
OUT_BYTES = 4 * int(np.prod(OUT_SHAPE))
# Ten times the pixels of 1080p.
LARGE = (3416, 6072)
CHART = DOCS / "img" / "letterbox.svg"
BLOB, KORNIA = "blobFromImageWithParams", "kornia-rs"


def frames_of(size: Size) -> list[np.ndarray]:
    """Return distinct BGR photos."""
    photo = cv2.resize(cv2.imread(nb.samples.photo_path()), size[::-1])
    return [np.roll(photo, 40 * turn, axis=1) for turn in range(FRAMES)]


def to_nv12(frame: np.ndarray) -> np.ndarray:
    """Return the frame as an NV12 Mat."""
    mat, height = cv2.cvtColor(frame, cv2.COLOR_BGR2YUV_I420), len(frame)
    mat[height:] = mat[height:].reshape(2, -1).T.reshape(height // 2, -1)
    return mat


def checked_race(
    contenders: Mapping[str, Callable[[Any], Any]], inputs: list[Any]
) -> dict[str, float]:
    """Race the contenders, once each has been seen to give the first one's picture."""
    wanted = None
    for name, call in contenders.items():
        if name == "floor":
            continue
        result = call(inputs[0])
        picture = (
            np.reshape(result.numpy() if name == KORNIA else np.asarray(result), (-1, *OUT_SHAPE))
            * 255
        )
        wanted = picture if wanted is None else wanted
        # On the CPU, kornia-rs 0.2 takes format="bgr" and leaves the channels in that order.
        orders = (picture, picture[:, ::-1]) if name == KORNIA else (picture,)
        if (error := min(np.abs(order - wanted).mean() for order in orders)) > 0.5:
            raise AssertionError(f"{name} gives another picture: {error:.1f} levels on average.")
    return race(contenders, inputs)


def time_bgr(size: Size) -> dict[str, float]:
    """Time every way from a BGR frame."""
    frames, out = frames_of(size), np.empty(OUT_SHAPE, np.float32)
    pre, wrap = nb.Preprocess(RULE, threads=1), nb.Tensor.from_cv_mat
    contenders = {
        "usual code": peers.usual,
        BLOB: peers.blob(),
        KORNIA: peers.kornia(),
        "Preprocess": lambda frame: pre(wrap(frame)).to_torch(),
        "hand-tuned": peers.hand_tuned(size),
        "Preprocess, out=": lambda frame: pre(wrap(frame), out=out),
        "floor": floor(frames[0], geometry_of(RULE, size), OUT_BYTES),
    }
    return checked_race(contenders, frames)


def time_nv12(size: Size) -> dict[str, float]:
    """Time both ways from an NV12 frame."""
    frames, out = [to_nv12(frame) for frame in frames_of(size)], np.empty(OUT_SHAPE, np.float32)
    pre = nb.Preprocess(RULE, fmt="nv12", threads=1)
    contenders = {
        "cvtColor, hand-tuned": peers.hand_tuned_nv12(size),
        "Preprocess, out=": lambda frame: pre(frame, out=out),
        "floor": floor(frames[0], geometry_of(RULE, size), OUT_BYTES, nv12=True),
    }
    return checked_race(contenders, frames)


def time_batch(size: Size, rule: Any = RULE) -> dict[str, float]:
    """Time a batch on one thread and on two, per frame."""
    frames = frames_of(size)
    one, two = (nb.Preprocess(rule, fmt="bgr", threads=threads) for threads in (1, 2))
    out = one.batch(frames).to_numpy()
    if not np.array_equal(out, two.batch(frames)):
        raise AssertionError("Two threads give another picture than one.")
    geometry = geometry_of(rule, size)
    floors = [floor(frame, geometry, out[0].nbytes) for frame in frames]
    contenders = {
        "one thread": lambda batch: one.batch(batch, out=out),
        "two threads": lambda batch: two.batch(batch, out=out),
        "floor": lambda batch: [move(frame) for move, frame in zip(floors, batch, strict=True)],
    }
    return {name: time / FRAMES for name, time in race(contenders, [frames] * 4).items()}


def comparison(
    title: str, method: str, times: Times, ours: str, rivals: Mapping[str, tuple[str, ...]]
) -> Table:
    """Tabulate `ours` against the fastest of each group of rivals, and against the floor."""
    names = [*(name for group in rivals.values() for name in group), ours, "floor"]
    rows, ratios = [], []
    for size, time in times.items():
        gains = [min(time[name] for name in group) / time[ours] for group in rivals.values()]
        ratios.append([*gains, time[ours] / time["floor"]])
        cells = [f"{time[name]:,.0f}" for name in names] + [f"{r:.2f}x" for r in ratios[-1]]
        rows.append([_label(size), *cells])
    means = [
        f"**{statistics.geometric_mean(column):.2f}x**" for column in zip(*ratios, strict=True)
    ]
    rows.append(["geometric mean", *[""] * len(names), *means])
    headings = ["source", *(f"{name} (µs)" for name in names), *rivals, "time over the floor"]
    return Table(title, method, headings, rows)


# A fresh process, so that no scratch memory is left over from an earlier call.
_PEAK = """
import ctypes, re, sys
import numpy as np, neat_bridge as nb

def status(name):
    return 1024 * int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

fmt, antialias, height, width = sys.argv[1], *map(int, sys.argv[2:])
shape = (height * 3 // 2, width) if fmt == "nv12" else (height, width, 3)
frame = np.full(shape, 99, np.uint8)
nb.Preprocess(nb.Letterbox(2, antialias=antialias), fmt=fmt, threads=1)(frame[:6, :6])
pre = nb.Preprocess(nb.Letterbox(640, antialias=antialias), fmt=fmt, threads=1)
ctypes.CDLL(None).malloc_trim(0)
before = status("VmRSS")
with open("/proc/self/clear_refs", "w") as peak:
    peak.write("5")
result = pre(frame)
print(status("VmHWM") - before)
"""


def peak_bytes(fmt: str, antialias: bool, size: Size) -> int:
    """Return how far one call raises a process's peak resident memory."""
    command = [sys.executable, "-c", _PEAK, fmt, *map(str, (int(antialias), *size))]
    # Huge pages would round the result up to the next 2 MB.
    environment = os.environ | {"NUMPY_MADVISE_HUGEPAGE": "0"}
    return int(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def growth() -> Table:
    """Measure time and memory at 1080p and at ten times its pixels."""
    sizes, rows = (SIZES[0], LARGE), []
    sources = {"bgr": {size: frames_of(size) for size in sizes}}
    sources["nv12"] = {size: [*map(to_nv12, frames)] for size, frames in sources["bgr"].items()}
    for fmt, antialias in (("bgr", False), ("bgr", True), ("nv12", False), ("nv12", True)):
        rule = nb.Letterbox(peers.SIDE, antialias=antialias)
        pre = nb.Preprocess(rule, fmt=fmt, threads=1)
        small, large = (race({"": pre}, sources[fmt][size], 3)[""] for size in sizes)
        extra = [
            f"{(peak_bytes(fmt, antialias, size) - OUT_BYTES) / 1e6:.2f}"
            if sys.platform == "linux"
            else "not measured"
            for size in sizes
        ]
        name = f"{fmt.upper()}{', antialiased' * antialias}"
        rows.append([name, f"{small:,.0f}", f"{large:,.0f}", f"{large / small:.1f}x", *extra])
    method = (
        f"The same letterbox from 1080p, and from {_label(LARGE)}, which has ten times the pixels. "
        "Memory is the rise in a fresh process's peak resident size during one call, so it "
        f"includes the kernels' scratch. The result's own {OUT_BYTES / 1e6:.1f} MB is taken off. "
        "The target is under 1 MB."
    )
    headings = ["source", "1080p (µs)", "ten times (µs)", "growth", "1080p (MB)", "ten times (MB)"]
    return Table("Time and memory as the frame grows", method, headings, rows)


def draw(times: Times) -> None:
    """Write the chart: one panel per source size, one bar per contender."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    names = list(times[SIZES[0]])
    colors = [
        "#1f6fd0" if "Preprocess" in n else "#333" if n == "floor" else "#b4b9c0" for n in names
    ]
    longest = max(max(time.values()) for time in times.values()) / 1000
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "letterbox", "font.size": 9}):
        figure = Figure((10, 2.7), layout="constrained")
        panels = figure.subplots(1, len(times), sharey=True)
        for panel, size in zip(panels, sorted(times, key=np.prod), strict=True):
            bars = panel.barh(names, [times[size][name] / 1000 for name in names], color=colors)
            panel.bar_label(bars, fmt="%.2f", padding=2)
            panel.set(title=_label(size), xlim=(0, 1.3 * longest), xticks=[])
            panel.spines[["top", "right", "bottom"]].set_visible(False)
            panel.tick_params(length=0)
        panels[0].invert_yaxis()
        title = "Milliseconds to letterbox a BGR frame to 640x640 float32, on one thread"
        figure.suptitle(f"{title} (shorter is better)", fontweight="bold")
        CHART.parent.mkdir(exist_ok=True)
        figure.savefig(CHART, metadata={"Date": None, "Creator": None})


def _label(size: Size) -> str:
    return f"{size[1]}x{size[0]}"


def run() -> list[Table]:
    """Measure everything, and draw the chart."""
    one_thread()
    bgr, nv12, batch = (
        {size: timed(size) for size in SIZES} for timed in (time_bgr, time_nv12, time_batch)
    )
    if "--print-only" not in sys.argv:
        draw(bgr)
    return [
        comparison(
            "Letterbox from BGR",
            f"![Letterbox times](img/{CHART.name})\n\n"
            "A BGR frame becomes a new 640x640 float32 RGB CHW tensor. Our time includes "
            "`from_cv_mat` and `to_torch`. The usual code is `resize`, `copyMakeBorder`, a "
            "reversal and transpose, `ascontiguousarray` and `float() / 255`. Each peer is first "
            "checked to give the same picture (kornia-rs leaves the channels in BGR order, and is "
            f"not charged for a swap). Each turn goes through {FRAMES} different frames. The floor "
            "reads the source rows that have any weight and writes the output, with no arithmetic. "
            "Both targets are 3x.",
            bgr,
            "Preprocess",
            {"against usual": ("usual code",), "against the faster one call": (BLOB, KORNIA)},
        ),
        comparison(
            "Letterbox from BGR into a kept output",
            "Hand-tuned OpenCV resizes into a kept buffer, splits it, and casts each channel "
            "into an output that was padded once, beforehand. `Preprocess` and the floor write the "
            "padding on every call. The target is 1.7x.",
            bgr,
            "Preprocess, out=",
            {"against hand-tuned": ("hand-tuned",)},
        ),
        comparison(
            "Letterbox from NV12",
            "The frame is a 3h/2 x w array, given with `fmt='nv12'`. The peer runs `cvtColor` into "
            "a kept buffer, and then the hand-tuned code. The target is 2.5x.",
            nv12,
            "Preprocess, out=",
            {"against OpenCV": ("cvtColor, hand-tuned",)},
        ),
        comparison(
            "A letterbox batch on two threads",
            f"`batch` letterboxes {FRAMES} BGR frames into a kept output. Times are per frame, and "
            "the floor is that of one thread with ordinary stores. The kernel can beat it, since "
            "it writes an output of this size past the caches. The target is 1.7x; both threads "
            "wait on the same memory.",
            batch,
            "two threads",
            {"against one thread": ("one thread",)},
        ),
        comparison(
            "An ImageNet batch on two threads",
            "The same, with the antialiased resize and centre crop of ImageNet evaluation, where "
            "arithmetic takes most of the time. The target is 1.7x.",
            {size: time_batch(size, IMAGENET) for size in SIZES},
            "two threads",
            {"against one thread": ("one thread",)},
        ),
        growth(),
    ]
