"""Take in whatever is passed as a frame, without touching its pixels."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from neat_bridge._lazy import is_instance
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeTypeError, BridgeValueError, LimitError
from neat_bridge.interop import numpy_arrays, opencv, pillow, pyav, torch_tensors
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.labels import relabelled
from neat_bridge.metadata.layout import C, H, N, TensorLayout, W, layout_of
from neat_bridge.metadata.limits import cached_within_limits
from neat_bridge.metadata.strides import Ints, is_packed, packed_strides
from neat_bridge.ops import decoded, imports
from neat_bridge.ops.images import frames_of, image_of, require_format
from neat_bridge.pixels.specs import Image
from neat_bridge.preprocess.cuts import Cut, cut_for
from neat_bridge.preprocess.plans import Form
from neat_bridge.tensor import Tensor

OPERATION = "Preprocess"
_HWC = TensorLayout.HWC.axes
_UINT8, _UNKNOWN = TensorDType.UInt8, PixelFormat.UNKNOWN


class Load(NamedTuple):
    """The traced copy that a frame needs if it cannot be read in place."""

    origin: str
    run: Callable[[], Placed]
    kind: ConversionKind = ConversionKind.Pack


class Frame(NamedTuple):
    """A frame that has been checked and not yet read.

    Attributes:
        form: What a plan needs to know.
        desc: What the trace shows.
        memory: What was given, as an ndarray or a `Placed`; None if it cannot be read in place.
        image: Its planes, if they are at hand.
        load: Without `memory`, the import to run once the whole call has been approved.
    """

    form: Form
    desc: Description
    memory: Any
    image: Image | None = None
    load: Load | None = None

    def planes(self) -> Image:
        """Return the planes, mapping or importing them if need be."""
        return self.image or image_of(self.load.run() if self.load else self.memory)


def read_frame(frame: Any, fmt: PixelFormat | None) -> Frame:
    """Check one frame. `fmt` is the format of one that does not say its own."""
    if isinstance(frame, Tensor):
        return _of_placed(frame._placed, fmt)
    if isinstance(frame, np.ndarray):
        return _of_array(frame, _declared(fmt, "ndarray", "from_cv_mat(frame)"))
    if is_instance(frame, "PIL.Image", "Image"):
        return _of_pil(frame)
    if is_instance(frame, "av", "VideoFrame"):
        return _of_placed(pyav.wrap(frame), None)
    if is_instance(frame, "torch", "Tensor"):
        return _of_torch(frame, _declared(fmt, "torch tensor", "from_torch(x, fmt='rgb')"))
    raise _no_frame(frame)


def read_frames(frames: Any, fmt: PixelFormat | None) -> list[Frame]:
    """Check each frame of a batch: any iterable of frames, or one Tensor with an N axis."""
    if isinstance(frames, Tensor):
        placed = frames._placed
        if N not in placed.desc.axes:
            raise BridgeValueError(
                f"batch was given one {placed.desc}. Pass a list of frames, or label its N axis."
            )
        return [_of_placed(item, fmt) for item in frames_of(placed)]
    scalar = getattr(frames, "ndim", 1) == 0
    if scalar or isinstance(frames, (str, bytes)) or not isinstance(frames, Iterable):
        raise BridgeTypeError(f"batch was given a {type(frames).__name__}. Pass a list of frames.")
    found: list[Frame] = []
    pages: dict[int, tuple[Any, int]] = {}
    for frame in frames:
        if not isinstance(frame, (Tensor, np.ndarray)) and is_instance(frame, "PIL.Image", "Image"):
            # The image is kept beside its page, so that no other takes its id.
            _, page = pages.setdefault(id(frame), (frame, frame.tell()))
            if page != frame.tell():
                raise BridgeValueError(
                    f"Item {len(found)} of the batch is an earlier PIL image, moved from page "
                    f"{page} to {frame.tell()}, so that page is gone. Pass a copy() of each page."
                )
        found.append(read_frame(frame, fmt))
    return found


def _declared(fmt: PixelFormat | None, kind: str, wrapper: str) -> PixelFormat:
    if fmt is None:
        raise BridgeValueError(
            f"A bare {kind} does not say its channel order. Give Preprocess fmt= ('bgr' for "
            f"OpenCV's frames), or pass nb.Tensor.{wrapper}."
        )
    return fmt


def _no_frame(value: Any) -> BridgeTypeError:
    if value is None:
        remedy = numpy_arrays.FAILED_READ
    elif isinstance(value, (str, os.PathLike)):
        remedy = f"Read the file first, as in PIL.Image.open({os.fspath(value)!r})."
    elif isinstance(value, (list, tuple)):
        remedy = "Several frames go to batch()."
    else:
        remedy = "Pass a Tensor, a PIL image, a PyAV frame, or an array with fmt=."
    given = "None" if value is None else f"a {type(value).__name__}"
    return BridgeTypeError(f"Preprocess takes a frame, and was given {given}. {remedy}")


def _of_placed(placed: Placed, fmt: PixelFormat | None) -> Frame:
    desc = placed.desc
    if desc.semantic.image is None and fmt is not None:
        desc = _in_format(desc, fmt)
        placed = placed.viewed(desc)
    form = _form_of(desc)
    # Nothing is mapped before the gate has spoken.
    if not placed.on_host or placed.storage.map_fn:
        return Frame(form, desc, placed)
    # Half the time of `image_of`, and wider types stay ndarrays, whose strides can be negative.
    if desc.axes == _HWC and desc.shape[2] != 2 and desc.dtype.in_numpy:
        return Frame(form, desc, placed, Image(form.fmt, (placed.array(),)))
    return Frame(form, desc, placed, image_of(placed) if form.dtype is _UINT8 else None)


def _in_format(desc: Description, fmt: PixelFormat) -> Description:
    try:
        return relabelled(desc, fmt=fmt)
    except BridgeValueError as error:
        if desc.axes or isinstance(error, LimitError):
            raise
    if fmt.traits.planes:
        raise BridgeValueError(
            f"{desc} does not say where the planes of {fmt.name} lie. Slice them out of it, and "
            f"pass nb.Tensor.from_planes({fmt.label!r}, ...)."
        )
    raise BridgeValueError(
        f"{desc} fits no layout of {fmt.name}, or more than one. Say what it is, as in "
        "nb.Tensor.from_torch(x, layout='chw', fmt='rgb')."
    )


def _form_of(desc: Description) -> Form:
    fmt, dtype, shape, axes = desc.fmt, desc.dtype, desc.shape, desc.axes
    if fmt is _UNKNOWN or desc.semantic.tess:
        require_format(desc, OPERATION)
    height, width = shape[axes.index(H)], shape[axes.index(W)]
    if len(axes) != 2 + (C in axes):
        remedy = "Index one frame out of it, or call batch()"
    elif not (height and width):
        remedy = "It is empty: check the read or the crop that made it"
    elif desc.semantic.quant:
        remedy = "Call dequantize() first"
    elif dtype is not _UINT8 and not (dtype.is_float or dtype.is_integer):
        remedy = "Give it an integer or float dtype, as in to('uint8')"
    else:
        return Form(height, width, fmt, _UINT8 if desc.planes else dtype, desc.device)
    raise BridgeValueError(f"Preprocess cannot take {desc}. {remedy}.")


def _of_pil(image: Any) -> Frame:
    if (placed := pillow.view(image)) is not None:
        return _of_placed(placed, None)
    desc = pillow.describe_image(image)
    copy = partial(decoded.from_pil, image, OPERATION)
    load = Load(f"PIL image, mode {image.mode}", copy, decoded.pil_import_kind(image))
    return Frame(_form_of(desc), desc, None, None, load)


def host_array(tensor: Any) -> np.ndarray[Any, Any] | None:
    """Return a torch tensor as an ndarray, for the length of one call, if torch gives one."""
    try:
        return None if tensor.requires_grad else tensor.numpy()
    except (RuntimeError, TypeError):
        return None


def _of_torch(tensor: Any, fmt: PixelFormat) -> Frame:
    array = host_array(tensor)
    # A shape that fits both CHW and HWC needs a layout, which the slower way asks for.
    if array is not None and (array.ndim != 3 or array.shape[0] != array.shape[2]):
        return _of_array(array, fmt)
    found = _of_placed(torch_tensors.wrap(tensor), fmt)
    if not torch_tensors.is_lazy(tensor):
        return found
    load = Load("torch.Tensor", partial(imports.from_torch, tensor, None, fmt, None, OPERATION))
    return Frame(found.form, found.desc, None, None, load)


def _of_array(array: np.ndarray[Any, Any], fmt: PixelFormat) -> Frame:
    if type(array) is not np.ndarray:
        array = numpy_arrays.as_array(array, OPERATION)
    dtype, shape, viewable = array.dtype, array.shape, opencv.has_view(array, fmt)
    strides = array.strides if viewable else packed_strides(shape, dtype.itemsize)
    form, desc, ready, cut = _describe_array(dtype, shape, strides, array.flags.writeable, fmt)
    if viewable and cut:
        return Frame(form, desc, array, Image(fmt, cut(array)))
    if viewable:
        placed = numpy_arrays.place(array, desc, ready)
        return Frame(form, desc, placed, image_of(placed))
    if desc.planes:
        copy = partial(imports.from_cv_mat, array, fmt, "auto", None, OPERATION)
    else:
        copy = partial(imports.from_numpy, array, layout_of(desc.axes), fmt, None, OPERATION)
    return Frame(form, desc, None, None, Load("ndarray", copy))


@cached_within_limits(256)
def _describe_array(
    dtype: np.dtype[Any], shape: Ints, strides: Ints, writable: bool, fmt: PixelFormat
) -> tuple[Form, Description, bool, Cut | None]:
    """Describe a bare array as OpenCV would, or as CHW if only its first axis fits the format."""
    if len(shape) == 3 and shape[0] == fmt.traits.channels != shape[2]:
        desc, ready = numpy_arrays.describe_array(
            dtype, shape, strides, writable, TensorLayout.CHW, fmt
        )
    elif len(shape) in (2, 3):
        desc, ready = opencv.describe_mat(dtype, shape, strides, writable, fmt, None)
    else:
        raise BridgeValueError(
            f"The frame has the shape {shape}. Pass (height, width, channels) or (height, width); "
            "several frames go to batch()."
        )
    return _form_of(desc), desc, ready, cut_for(desc, is_packed(shape, strides, dtype.itemsize))
