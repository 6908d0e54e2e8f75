"""Exports to Pillow and PyAV: a View where the library can wrap our memory, else one copy."""

from __future__ import annotations

from typing import Any

from neat_bridge._lazy import require
from neat_bridge._shortages import naming_shortages
from neat_bridge.conversion.gate import approve, convert, pass_view
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.interop import pillow, pyav
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.layout import TensorLayout
from neat_bridge.metadata.parsing import as_copy
from neat_bridge.ops.casts import rewrite_step, with_format
from neat_bridge.ops.copying import copy_into
from neat_bridge.ops.images import require_format
from neat_bridge.ops.selection import arranged, cropped
from neat_bridge.ops.steps import Step, from_view, result_of, run
from neat_bridge.ops.transfers import transfer_steps

_F = PixelFormat
# Pixels that are converted at a time. With fewer, deciding each band costs more than its work.
_BAND = 1 << 18
_PIL_FORMATS = {_F.UNKNOWN: _F.UNKNOWN, _F.GRAY8: _F.GRAY8, _F.RGBA: _F.RGBA, _F.BGRA: _F.RGBA}


def _one_frame(desc: Description, operation: str) -> Description:
    """Describe the view of `desc` that is HW, HWC or planar. A bare 2-D array is taken as grey."""
    if desc.fmt is _F.UNKNOWN and len(desc.shape) == 2 and not desc.semantic.tess:
        return arranged(desc, TensorLayout.HW.axes) if desc.axes else desc
    require_format(desc, operation)
    return arranged(
        desc, (TensorLayout.HWC if desc.fmt.traits.channels > 1 else TensorLayout.HW).axes
    )


def to_pil(source: Placed, copy: Any) -> Any:
    """Export a PIL image."""
    require("PIL.Image")
    frame, copy = _one_frame(source.desc, "to_pil"), as_copy(copy)
    fmt = _PIL_FORMATS.get(frame.fmt, _F.RGB)
    target = (frame.packed() if fmt is frame.fmt else with_format(frame, fmt))._replace(device=CPU)
    mode = pillow.mode_of(target)
    kind = ConversionKind.Pack if fmt is frame.fmt else ConversionKind.Convert
    if source.on_host:
        arrived = source.viewed(frame)
        # `Image.frombytes` writes in place, even to an image that is marked read-only.
        shares = not copy and fmt is frame.fmt and not frame.read_only
        if shares and (image := pillow.image_over(arrived, mode)):
            pass_view("to_pil", source.desc, f"PIL image, mode {mode}")
            return image
        approve(kind, "to_pil", source.desc, target, copy)
        before = source.desc
    else:
        steps = from_view(source.desc, transfer_steps(frame, CPU, "to_pil"))
        before = result_of(frame, steps)
        wraps = fmt is frame.fmt and pillow.can_wrap(mode) and bool(target.nbytes)
        for step in steps if wraps else [*steps, Step(kind, "to_pil", before, target)]:
            approve(step.kind, step.operation, step.source, step.target, copy)
        arrived = run(source, steps)
        if wraps:
            return pillow.image_over(arrived, mode)
    with convert(kind, "to_pil", before, target), naming_shortages("to_pil"):
        return pillow.unpacked(arrived) or _painted(arrived, mode)


def _painted(frame: Placed, mode: str) -> Any:
    """Make an image band by band, so that no full-size frame lies in between."""
    height, width = frame.desc.shape[:2]
    image = pillow.blank(mode, height, width)
    for box in pillow.bands(height, width, _BAND):
        if frame.desc.fmt.traits.channels == 1 or frame.desc.fmt is _F.UNKNOWN:
            samples = frame.array()[box[1] : box[3]]
        else:
            band = frame.viewed(cropped(frame.desc, *box))
            # Pillow keeps RGB at four bytes a pixel too, so it takes RGBA rows as they are.
            step = rewrite_step(band.desc, with_format(band.desc, _F.RGBA), "to_pil")
            samples = step.work(band, step.target).array()
        image.paste(pillow.from_rows(samples), box[:2])
    return image


def to_av(source: Placed, copy: Any) -> Any:
    """Export a PyAV frame."""
    require("av")
    desc, copy = _one_frame(source.desc, "to_av"), as_copy(copy)
    name = pyav.name_of(desc)
    frame = pyav.frame_over(source.viewed(desc)) if source.on_host and not copy else None
    if frame is not None:
        pass_view("to_av", source.desc, f"av.VideoFrame {name}")
        return pyav.tag(frame, desc)

    def fill(source: Placed, target: Description) -> Placed:
        with naming_shortages("to_av"):
            return copy_into(pyav.blank(target), source)

    if source.on_host:
        steps = [Step(ConversionKind.Pack, "to_av", desc, desc.packed(), fill)]
    else:
        steps = transfer_steps(desc, CPU, "to_av", fill)
    return pyav.tag(run(source, from_view(source.desc, steps), copy).storage.holder, desc)
