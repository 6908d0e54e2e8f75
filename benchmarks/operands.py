"""The cost of a checked call to a C kernel, against numpy.ctypeslib.ndpointer."""

from __future__ import annotations

import ctypes
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

import neat_bridge as nb
from benchmarks.harness import FRAMES, Table, race
from neat_bridge.operands import Argument, Protocol, StructuredType

CALLS = 50 * FRAMES


def _protocol(name: str, stype: StructuredType) -> Protocol:
    directions = {"a": "in", "b": "in", "c": "out"}
    return Protocol(name, [Argument(*pair, stype) for pair in directions.items()])


POINTERS = _protocol("pointers", StructuredType("f32", "global_pointer"))
TENSORS = _protocol("tensors", StructuredType("f32", ndims=2))
_BODIES = """
void pointers(const float *a, const float *b, float *c) { *c = *a + *b; }
void tensors(const nb_const_f32_2d *a, const nb_const_f32_2d *b, const nb_f32_2d *c) {
    *c->data = *a->data + *b->data;
}
"""


def _library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        source = POINTERS.c_declaration() + TENSORS.c_declaration() + _BODIES
        command = [*compiler, "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", str(path)]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(str(path))


def _peer(library: ctypes.CDLL, *flags: str) -> Any:
    function = library["pointers"]
    read, written = (
        np.ctypeslib.ndpointer(np.float32, 2, flags=wanted or None)
        for wanted in (list(flags), [*flags, "WRITEABLE"])
    )
    function.argtypes, function.restype = [read, read, written], None
    return function


def _row(label: str, kernel: Any, peer: Any, make: Any) -> list[str]:
    """`make` gives one operand in two forms: for the kernel, and for the peer."""
    sets = [tuple(zip(make(), make(), make(), strict=True)) for _ in range(FRAMES)]
    contenders = {"ours": lambda item: kernel(*item[0]), "peer": lambda item: peer(*item[1])}
    times = race(contenders, sets * (CALLS // FRAMES), rounds=41)
    ours, theirs = times["ours"], times["peer"]
    return [label, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}x"]


def run() -> list[Table]:
    """Time three operands of each kind through both routes."""
    library = _library()
    pointers, tensors = POINTERS.bind(library), TENSORS.bind(library)
    dense, strided = _peer(library, "C_CONTIGUOUS"), _peer(library)

    def array() -> Any:
        return np.ones((48, 64), np.float32)

    def wrapped(tensor: nb.Tensor) -> tuple[Any, Any]:
        return tensor, tensor.to_numpy()

    def bare(value: Any) -> tuple[Any, Any]:
        return value, value

    def through_numpy(a: Any, b: Any, c: Any) -> None:
        strided(a.numpy(), b.numpy(), c.numpy())

    from_numpy, from_torch = nb.Tensor.from_numpy, nb.Tensor.from_torch
    cases = [
        ("`Tensor`s, as plain pointers", pointers, dense, lambda: wrapped(from_numpy(array()))),
        ("`Tensor`s, with strides", tensors, strided, lambda: wrapped(from_numpy(array()))),
        ("cropped `Tensor`s", tensors, strided, lambda: wrapped(from_numpy(array())[4:40, 8:56])),
        ("`Tensor`s over torch", tensors, strided, lambda: wrapped(from_torch(torch.ones(48, 64)))),
        ("bare ndarrays", tensors, strided, lambda: bare(array())),
        ("bare torch tensors", tensors, through_numpy, lambda: bare(torch.ones(48, 64))),
    ]
    return [
        Table(
            "A checked call to a C kernel",
            "Median microseconds for one call with two float32 inputs and one output, to a kernel "
            "that adds one element. `ndpointer` is given ready-made ndarrays over the same memory, "
            "except in the last row, where it calls `.numpy()` on each tensor. "
            "It checks dtype, rank, writability and, in the first row, contiguity; it passes no "
            "strides and looks for no overlap.",
            ["three operands", "`nb.operands`", "`ndpointer`", "speed-up"],
            [_row(*case) for case in cases],
        )
    ]
