"""The true copies of a script, found by comparing pointers, with no help from the audit.

The script is rewritten so that every call, index and operator shows its operands and its result. A
result that lies outside the memory of all its operands is a copy, unless it is arithmetic.
"""

import ast
import contextlib
import inspect
import os
import runpy
import sys
import types
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils.data._utils import collate
from torchvision.transforms import functional, transforms

from neat_bridge.auditing import audit

SCRIPTS = sorted((Path(__file__).parent.parent / "auditing" / "scripts").glob("*.py"))
# What the scripts, and the library code under them, compute rather than copy.
ARITHMETIC = {"model", "argmax", "addWeighted", "GaussianBlur", "absdiff", "div", "any"}


def make_media(folder, frames):
    """Write a 720p clip and a 720p photo, and return them as a script's arguments."""
    noise = np.random.default_rng(0).integers(0, 256, (45, 80, 3), np.uint8)
    picture = cv2.resize(noise, (1280, 720), interpolation=cv2.INTER_CUBIC)
    clip, photo = str(Path(folder, "clip.avi")), str(Path(folder, "photo.jpg"))
    writer = cv2.VideoWriter(clip, cv2.VideoWriter_fourcc(*"MJPG"), 30, (1280, 720))
    for number in range(frames):
        writer.write(np.roll(picture, 8 * number, axis=1))
    writer.release()
    cv2.imwrite(photo, picture)
    return [clip, photo]


def _buffers(value):
    if isinstance(value, (tuple, list)):
        return [found for item in value for found in _buffers(item)]
    return [value] if isinstance(value, (np.ndarray, torch.Tensor, Image.Image, bytes)) else []


def _span(buffer):
    if isinstance(buffer, torch.Tensor):
        storage = buffer.untyped_storage()
        return storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    array = np.frombuffer(buffer, np.uint8) if isinstance(buffer, bytes) else buffer
    return getattr(np.lib, "array_utils", np).byte_bounds(array)


def _shares(result, operand):
    if isinstance(result, Image.Image) or isinstance(operand, Image.Image):
        # Pillow shows no pointer, but marks an image that borrows an array's memory as read-only.
        return result is operand or (isinstance(result, Image.Image) and bool(result.readonly))
    (start, end), (other_start, other_end) = _span(result), _span(operand)
    return start < other_end and other_start < end


def _size(buffer):
    if isinstance(buffer, Image.Image):
        return buffer.width * buffer.height * (1 if buffer.mode == "L" else 4)
    return len(buffer) if isinstance(buffer, bytes) else buffer.nbytes


def _opencv_can_point_at(array):
    """OpenCV draws only on memory that it takes in place; this line falls outside the picture."""
    try:
        return cv2.line(array, (-9, -9), (-8, -8), 0) is array
    except cv2.error:
        return False


class _Checker:
    def __init__(self, script):
        self.script, self.copied, self.events = str(script), Counter(), 0

    def charge(self, size):
        frame = sys._getframe()
        while frame.f_code.co_filename != self.script:
            frame = frame.f_back
        self.copied[frame.f_lineno] += size

    def compare(self, result, operands):
        operands = _buffers(operands)
        for made in _buffers(result) if operands else []:
            if not any(_shares(made, operand) for operand in operands):
                self.charge(_size(made))

    def call(self, name, function, /, *args, **kwargs):
        self.events += 1
        before, receiver = self.events, getattr(function, "__self__", None)
        result = function(*args, **kwargs)
        if getattr(cv2, name, None) is function or type(receiver).__module__ == "cv2":
            for array in _buffers(args):
                if not _opencv_can_point_at(array):
                    self.charge(array.nbytes)
        # A function that is itself rewritten has accounted for its result.
        if self.events == before and name not in ARITHMETIC:
            self.compare(result, [receiver, args, list(kwargs.values())])
            # An image hands NumPy fresh bytes, so an array with memory of its own is a second copy.
            if function is np.array and isinstance(args[0], Image.Image) and result.flags.owndata:
                self.charge(result.nbytes)
        return result

    def index(self, source, key):
        result = source[key]
        if not isinstance(source, (tuple, list)):
            self.compare(result, [source])
        return result

    def assign(self, target, key, value):
        target[key] = value
        if _buffers(target) and _buffers(value):
            self.compare(target[key], [value])

    def divide(self, left, right):
        result = left / right
        if _buffers(left) and "uint8" in str(left.dtype):
            self.compare(result, [left])
        return result


class _Rewrite(ast.NodeTransformer):
    def _through(self, method, node, args, keywords=()):
        function = ast.Attribute(ast.Name("_checker", ast.Load()), method, ast.Load())
        return ast.copy_location(ast.Call(function, args, list(keywords)), node)

    def _key(self, node):
        key = ast.Attribute(ast.Name("_numpy", ast.Load()), "s_", ast.Load())
        return ast.Subscript(key, node.slice, ast.Load())

    def visit_Call(self, node):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        self.generic_visit(node)
        args = [ast.Constant(name), node.func, *node.args]
        return node if name == "super" else self._through("call", node, args, node.keywords)

    def visit_Subscript(self, node):
        self.generic_visit(node)
        is_read = isinstance(node.ctx, ast.Load)
        return self._through("index", node, [node.value, self._key(node)]) if is_read else node

    def visit_Assign(self, node):
        self.generic_visit(node)
        if not isinstance(target := node.targets[0], ast.Subscript):
            return node
        call = self._through("assign", node, [target.value, self._key(target), node.value])
        return ast.copy_location(ast.Expr(call), node)

    def visit_BinOp(self, node):
        self.generic_visit(node)
        is_division = isinstance(node.op, ast.Div)
        return self._through("divide", node, [node.left, node.right]) if is_division else node


def _run_rewritten(path, names, checker):
    tree = ast.fix_missing_locations(_Rewrite().visit(ast.parse(Path(path).read_text("utf-8"))))
    namespace = names | {"_checker": checker, "_numpy": np}
    exec(compile(tree, str(path), "exec"), namespace)
    return namespace


def _rewritten_module(module, checker):
    names = {"__name__": module.__name__, "__package__": module.__package__}
    namespace = _run_rewritten(module.__file__, names, checker)
    # The original's classes and tables stay, since callers hold instances of them.
    namespace |= {name: item for name, item in vars(module).items() if not inspect.isfunction(item)}
    return types.SimpleNamespace(**namespace)


@contextlib.contextmanager
def running(script, args):
    """Give a script its arguments, a fixed seed and the media's folder to write in."""
    with (
        mock.patch.object(sys, "argv", [str(script), *args]),
        torch.random.fork_rng(devices=[]),
        contextlib.ExitStack() as undo,
    ):
        undo.callback(os.chdir, os.getcwd())
        os.chdir(Path(args[0]).parent)
        torch.manual_seed(0)
        yield


def true_copies(script, args):
    """Return the bytes that each line of the script copies."""
    checker = _Checker(script)
    stack = _rewritten_module(collate, checker).collate_tensor_fn
    with (
        mock.patch.object(transforms, "F", _rewritten_module(functional, checker)),
        mock.patch.dict(collate.default_collate_fn_map, {torch.Tensor: stack}),
        mock.patch.object(
            functional.F_t, "normalize", _rewritten_module(functional.F_t, checker).normalize
        ),
        running(script, args),
    ):
        _run_rewritten(script, {"__name__": "__main__"}, checker)
    return +checker.copied


class Score(NamedTuple):
    """An audit against the truth, in bytes. No line is credited with more than it really copies."""

    true: int
    named: int
    listed: int
    excess: int
    missed_lines: list
    blamed_lines: list


def score(script, args):
    """Audit a script and compare with `true_copies`. `listed` counts allocations; `named` not."""
    truth = true_copies(script, args)
    with running(script, args), audit() as log:
        runpy.run_path(str(script), run_name="__main__")
    lines = [line for line in log.lines if line.file == str(script)]
    copied = Counter({line.line: line.bytes_copied for line in lines})
    listed = Counter({line.line: line.size_bytes for line in lines})
    innocent = [line for line in lines if line.line not in truth]
    return Score(
        true=truth.total(),
        named=(copied & truth).total(),
        listed=(listed & truth).total(),
        excess=(copied - truth).total(),
        missed_lines=sorted(truth - listed),
        blamed_lines=[line.line for line in innocent if line.bytes_copied],
    )
