"""The drop-ins against torchvision: ImageNet's evaluation, and its training crops."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

import neat_bridge as nb
from benchmarks.floor import floor, geometry_of
from benchmarks.harness import FRAMES, Table, one_thread, race
from neat_bridge.pixels.specs import Axis, Filter, Geometry

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIDE = 224
OUTPUT_BYTES = 3 * SIDE * SIDE * 4
HEADINGS = (
    *("source", "v2 on uint8", "drop-in", "gain", "on PIL", "drop-in on PIL", "gain on PIL"),
    *("floor", "drop-in / floor"),
)
# A round of training takes this many crops, since each has a size of its own.
CROPS = 64


def photos(height: int, width: int) -> list[Image.Image]:
    """Return different images of one size."""
    with Image.open(nb.samples.photo_path()) as photo:
        pixels = np.array(photo.resize((width, height)))
    return [Image.fromarray(np.roll(pixels, 37 * turn, 1)) for turn in range(FRAMES)]


def compare(
    size: tuple[int, int], steps: Callable[[Any], list[Any]], geometries: list[Geometry]
) -> dict[str, float]:
    """Time one pipeline. `geometries` has what each call of a round reads, for the floor."""
    images = photos(*size)
    arrays = [np.array(image) for image in images]
    tensors = [torch.from_numpy(array).permute(2, 0, 1) for array in arrays]
    on_tensors = v2.Compose(
        [*steps(v2), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    )
    on_pil = v1.Compose([*steps(v1), v1.ToTensor(), v1.Normalize(MEAN, STD)])
    floors = [floor(arrays[0], geometry, OUTPUT_BYTES) for geometry in geometries]

    def over(transform: Callable[[Any], Any], inputs: list[Any]) -> Callable[[Any], None]:
        def one_round(_: Any) -> None:
            torch.default_generator.manual_seed(0)
            for index in range(len(geometries)):
                transform(inputs[index % FRAMES])

        return one_round

    contenders = {
        "v2": over(on_tensors, tensors),
        "ours": over(nb.transforms.from_torchvision(on_tensors, threads=1), tensors),
        "pil": over(on_pil, images),
        "ours on pil": over(nb.transforms.from_torchvision(on_pil, threads=1), images),
        "floor": lambda _: [move(arrays[index % FRAMES]) for index, move in enumerate(floors)],
    }
    return {name: time / len(geometries) for name, time in race(contenders, [None]).items()}


def cells(size: tuple[int, int], times: dict[str, float]) -> list[str]:
    """Return one row of a table."""
    v2_time, ours, pil, ours_on_pil, least = times.values()
    return [
        f"{size[1]}x{size[0]}",
        *(f"{v2_time:.0f}", f"{ours:.0f}", f"{v2_time / ours:.2f}x"),
        *(f"{pil:.0f}", f"{ours_on_pil:.0f}", f"{pil / ours_on_pil:.2f}x"),
        *(f"{least:.0f}", f"{ours / least:.1f}x"),
    ]


def evaluation() -> Table:
    """Time `Resize(256)`, `CenterCrop(224)` and normalisation."""
    rule = nb.CenterCrop(SIDE, shortest_edge=256, antialias=True)
    results = {
        size: compare(
            size,
            lambda t: [t.Resize(256), t.CenterCrop(SIDE)],
            [geometry_of(rule, size)] * FRAMES,
        )
        for size in ((1080, 1920), (375, 500))
    }
    gains = [
        f"{statistics.geometric_mean(t[peer] / t[ours] for t in results.values()):.2f}x"
        for peer, ours in (("v2", "ours"), ("pil", "ours on pil"))
    ]
    rows = [cells(size, times) for size, times in results.items()]
    return Table(
        "ImageNet evaluation",
        "`Resize(256)` with antialiasing, `CenterCrop(224)` and normalisation to float32, in "
        "microseconds per image on one thread. torchvision runs as v2 on uint8 channels-last "
        "tensors, its fastest way, and as v1 on PIL images. `from_torchvision` wraps each pipeline "
        "and takes the same input. The floor reads the pixels that the filter needs and writes the "
        "output, with no arithmetic. The target is a gain of 2.5x over v2.",
        HEADINGS,
        [*rows, ["geometric mean", "", "", gains[0], "", "", gains[1], "", ""]],
    )


def training() -> Table:
    """Time `RandomResizedCrop(224)`, a random flip and normalisation."""
    size, crop = (375, 500), v1.RandomResizedCrop(SIDE)
    geometries = []
    torch.default_generator.manual_seed(0)
    for _ in range(CROPS):
        top, left, height, width = crop.get_params(torch.empty(3, *size), crop.scale, crop.ratio)
        torch.rand(1)  # The flip's draw, so that the next crop is the contenders' too.
        rows, columns = Axis(top, height, SIDE, 0, SIDE, 0), Axis(left, width, SIDE, 0, SIDE, 0)
        geometries.append(Geometry(rows, columns, Filter.PIL_BILINEAR))
    times = compare(
        size, lambda t: [t.RandomResizedCrop(SIDE), t.RandomHorizontalFlip()], geometries
    )
    return Table(
        "ImageNet training crops",
        f"`RandomResizedCrop(224)`, `RandomHorizontalFlip` and normalisation, timed as above on "
        f"the same {CROPS} crops for every contender. Drawing the random numbers is included. The "
        "target is a gain of 2x over v2.",
        HEADINGS,
        [cells(size, times)],
    )


def run() -> list[Table]:
    """Return the suite's tables."""
    one_thread()
    return [evaluation(), training()]
