"""`Preprocess`: from a frame to a model's input, in one pass."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.layout import TensorLayout
from neat_bridge.metadata.limits import cached_within_limits, check_limit
from neat_bridge.metadata.meta import restore
from neat_bridge.metadata.semantic import QuantSpec, TessSpec
from neat_bridge.preprocess.arguments import Box, as_boxes, as_flag, as_roi, one_each
from neat_bridge.preprocess.executor import run
from neat_bridge.preprocess.plan import (
    CACHED_PLANS,
    Form,
    Pass,
    Plan,
    describe_batch,
    describe_result,
)
from neat_bridge.preprocess.resize_rules import Resize
from neat_bridge.preprocess.settings import Settings
from neat_bridge.preprocess.sources import describe_frames, source_of
from neat_bridge.tensor import Tensor

_VERSION = 1
_NO_RESIZE = Resize()
_MODE_I = (PixelFormat.GRAY8, TensorDType.Int32)
_ANY_FORM = Form(1, 1, PixelFormat.RGB, TensorDType.UInt8, CPU)


class Preprocess:
    """Resize, pad, recolour, normalise and lay out a frame for a model, in one pass.

    Each value is `(pixel * scale - mean) / std`, quantised afterwards if asked. A `Preprocess`
    never changes: threads can share one, and it can be pickled.

    Args:
        resize: A `Stretch`, `Letterbox`, `ShortestEdge` or `CenterCrop`. None keeps the size.
        color: The result's channels: "rgb", "bgr" or "gray". Alpha is dropped.
        layout: "chw" or "hwc".
        dtype: The result's type. Integers are rounded, and saturate.
        scale: By default 1/255 for 8-bit and YUV frames, and 1/65535 for uint16 ones, if the
            result is float or quantised. Otherwise 1.
        mean: One number, or one per channel of the result.
        std: The same.
        quant: Quantise the values, to int8 unless `dtype` is another integer type. A per-channel
            spec names the layout's channel axis.
        tess: Tile the result: a `TessSpec`, or a tile's size along the layout's three axes.
        fmt: The pixel format of bare arrays. A frame that says its own format keeps it.
        device: Where the result goes. By default it stays where the frame is.
        threads: The most threads that one call uses. None means the cores available, and 1 in a
            DataLoader's worker.
    """

    def __init__(
        self,
        resize: Resize | None = None,
        *,
        color: PixelFormat | str = "rgb",
        layout: TensorLayout | str = "chw",
        dtype: Any = "float32",
        scale: float | None = None,
        mean: float | Sequence[float] = 0.0,
        std: float | Sequence[float] = 1.0,
        quant: QuantSpec | None = None,
        tess: TessSpec | Sequence[int] | None = None,
        fmt: PixelFormat | str | None = None,
        device: Any = None,
        threads: int | None = None,
    ) -> None:
        if resize is not None and not isinstance(resize, Resize):
            raise BridgeTypeError(
                f"resize is {resize!r}. Pass a rule, such as nb.Letterbox(640), "
                "nb.Stretch(224) or nb.CenterCrop(224, shortest_edge=256), or None."
            )
        given: Any = (color, layout, dtype, scale, mean, std, quant, tess, fmt, device, threads)
        self._settings = Settings(resize, *given)

    def __call__(
        self, frame: Any, *, roi: Sequence[int] | None = None, flip: bool = False, out: Any = None
    ) -> Tensor:
        """Preprocess one frame.

        Args:
            frame: A labelled `Tensor`, a PIL image, a PyAV frame, or an array in the format `fmt`.
            roi: (x1, y1, x2, y2), in whole pixels. This region is cut out, and then resized.
            flip: Mirror the picture from left to right. Padding stays where it is.
            out: A `Tensor`, ndarray or torch tensor to write into, instead of new memory.

        Returns:
            The result, whose `meta` leads back to the frame's coordinates.
        """
        source = source_of(type(frame)).describe(frame, self._settings.fmt)
        if roi is None and flip is False:
            each = _planned(self._settings, source.form, None, False)
        else:
            each = self._pass(source.form, roi, flip)
        target = _stamped(describe_result(each), source.desc)
        return Tensor._of(run(self._settings, (source,), (each,), target, out))

    def batch(
        self,
        frames: Iterable[Any] | Tensor,
        *,
        rois: Sequence[Sequence[int] | None] | None = None,
        flips: Sequence[bool] | None = None,
        out: Any = None,
    ) -> Tensor:
        """Preprocess frames of any mix of sizes and formats, straight into one batch.

        Args:
            frames: The frames. Their results must have one size.
            rois: A region, or None, for each frame.
            flips: Whether to mirror each frame.
            out: As in a single call, with a leading axis for the batch.

        Returns:
            An NCHW or NHWC tensor. `result[i].meta` leads back to frame `i`.
        """
        sources = describe_frames(frames, self._settings.fmt)
        regions = one_each(rois, len(sources), "rois", None)
        mirrors = one_each(flips, len(sources), "flips", False)
        passes = list(map(self._pass, [source.form for source in sources], regions, mirrors))
        like = passes[0] if passes else self._padding(_ANY_FORM, "An empty batch")
        return Tensor._of(run(self._settings, sources, passes, describe_batch(passes, like), out))

    def crops(self, frame: Any, boxes: Any, *, out: Any = None) -> Tensor:
        """Preprocess a detector's boxes, as a batch for a second model.

        Args:
            frame: The frame that the boxes are in.
            boxes: One row (x1, y1, x2, y2, ...) per box. They are rounded outward and clipped to
                the frame. An empty box gives padding, and no boxes give an empty batch.
            out: As in `batch`.

        Returns:
            An NCHW or NHWC tensor. `result[i].meta` leads from crop `i` back to the frame.
        """
        source = source_of(type(frame)).describe(frame, self._settings.fmt)
        form = source.form
        regions = as_boxes(boxes, form.height, form.width)
        like = self._padding(form, "crops")
        # Planning the boxes of a detector's raw output would take seconds.
        check_limit("max_output_bytes", len(regions) * like.desc.nbytes, "The crops' size in bytes")
        passes = [_planned(self._settings, form, region, False) for region in regions]
        target = _stamped(describe_batch(passes, like), source.desc)
        return Tensor._of(run(self._settings, (source,), passes, target, out))

    def _pass(self, form: Form, roi: Any, flip: Any) -> Pass:
        region = None if roi is None else as_roi(roi, form.height, form.width)
        return _planned(self._settings, form, region, flip is not False and as_flag(flip, "flip"))

    def _padding(self, form: Form, what: str) -> Pass:
        resize = self._settings.resize
        if resize is None or resize._fixed_size() is None:
            raise BridgeValueError(
                f"{what} needs one size of result, and resize is {resize!r}. "
                "Use Stretch, CenterCrop, or Letterbox with no stride."
            )
        return _planned(self._settings, form, (0, 0, 0, 0), False)

    def _keywords(self) -> dict[str, Any]:
        """Return the constructor's keywords, with names in place of enums."""
        values = {field.name: getattr(self._settings, field.name) for field in fields(Settings)}
        return {name: getattr(value, "label", value) for name, value in values.items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Preprocess) and self._keywords() == other._keywords()

    def __hash__(self) -> int:
        return hash(tuple(self._keywords().values()))

    def __repr__(self) -> str:
        defaults = Preprocess()._keywords()
        changed = (item for item in self._keywords().items() if item[1] != defaults[item[0]])
        return f"Preprocess({', '.join(f'{name}={value!r}' for name, value in changed)})"

    def __getstate__(self) -> dict[str, Any]:
        settings = self._keywords()
        quant, tess = settings["quant"], settings["tess"]
        plain = {"quant": quant and dict(vars(quant)), "tess": tess and tess.slice_shape}
        return {"version": _VERSION, **settings, **plain}

    def __setstate__(self, state: Any) -> None:
        restore(self, state, _VERSION, quant=QuantSpec)


def _stamped(target: Description, source: Description) -> Description:
    if source.timestamp is None and source.frame_index is None:
        return target
    return target._replace(timestamp=source.timestamp, frame_index=source.frame_index)


@cached_within_limits(CACHED_PLANS)
def _planned(settings: Settings, form: Form, roi: Box | None, flip: bool) -> Pass:
    if (
        form[2:4] == _MODE_I
        and settings.scale is None
        and (settings.dtype.is_float or settings.quant)
    ):
        warnings.warn(
            "Grey int32 pixels, as in PIL's mode 'I', have no fixed range, so they are not scaled. "
            "Pass scale=1 to keep that, or scale=1 / 65535 for 16-bit data.",
            stacklevel=1,
        )
    plan = Plan(form, settings, roi)
    (settings.resize or _NO_RESIZE)._apply(plan)
    # Unlike `Plan.flip`, this leaves the padding where it is.
    plan.flipped = flip
    return Pass(plan)
