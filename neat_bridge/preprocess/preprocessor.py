"""`Preprocess`: from a frame to a model's input, in one pass."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import Any

from neat_bridge.errors import BridgeValueError
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.layout import TensorLayout
from neat_bridge.metadata.limits import check_limit
from neat_bridge.metadata.meta import restore
from neat_bridge.metadata.semantic import QuantSpec, TessSpec
from neat_bridge.preprocess import plans
from neat_bridge.preprocess.arguments import as_boxes, as_flag, as_roi, one_each
from neat_bridge.preprocess.executor import run
from neat_bridge.preprocess.frames import Frame, read_frame, read_frames
from neat_bridge.preprocess.recipe import Recipe
from neat_bridge.preprocess.resize_rules import Resize
from neat_bridge.tensor import Tensor

_VERSION = 1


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
        given: Any = (color, layout, dtype, scale, mean, std, quant, tess, fmt, device, threads)
        self._recipe = Recipe(resize, *given)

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
        source = read_frame(frame, self._recipe.fmt)
        plan = self._plan(source, roi, flip)
        return Tensor._of(run(self._recipe, (source,), (plan,), _stamped(plan.desc, source), out))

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
        sources = read_frames(frames, self._recipe.fmt)
        regions = one_each(rois, len(sources), "rois", None)
        mirrors = one_each(flips, len(sources), "flips", False)
        planned = list(map(self._plan, sources, regions, mirrors))
        item = planned[0] if planned else self._padding(_ANY_FORM, "An empty batch")
        target = plans.batch_description(self._recipe, planned, item.desc)
        return Tensor._of(run(self._recipe, sources, planned, target, out))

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
        recipe, source = self._recipe, read_frame(frame, self._recipe.fmt)
        regions = as_boxes(boxes, source.form.height, source.form.width)
        item = self._padding(source.form, "crops")
        # Planning the boxes of a detector's raw output would take seconds.
        check_limit("max_output_bytes", len(regions) * item.desc.nbytes, "The crops' size in bytes")
        planned = [plans.plan(recipe, source.form, region, False) for region in regions]
        target = plans.batch_description(recipe, planned, item.desc)
        return Tensor._of(run(recipe, (source,), planned, _stamped(target, source), out))

    def _plan(self, source: Frame, roi: Any, flip: Any) -> plans.Plan:
        form = source.form
        region = None if roi is None else as_roi(roi, form.height, form.width)
        return plans.plan(self._recipe, form, region, flip is not False and as_flag(flip, "flip"))

    def _padding(self, form: plans.Form, what: str) -> plans.Plan:
        resize = self._recipe.resize
        if resize is None or resize._fixed_size() is None:
            raise BridgeValueError(
                f"{what} needs one size of result, and resize is {resize!r}. "
                "Use Stretch, CenterCrop, or Letterbox with no stride."
            )
        return plans.plan(self._recipe, form, (0, 0, 0, 0), False)

    def _settings(self) -> dict[str, Any]:
        """Return the constructor's keywords, with names in place of enums."""
        values = {field.name: getattr(self._recipe, field.name) for field in fields(Recipe)}
        return {name: getattr(value, "label", value) for name, value in values.items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Preprocess) and self._settings() == other._settings()

    def __hash__(self) -> int:
        return hash(tuple(self._settings().values()))

    def __repr__(self) -> str:
        defaults = Preprocess()._settings()
        changed = (item for item in self._settings().items() if item[1] != defaults[item[0]])
        return f"Preprocess({', '.join(f'{name}={value!r}' for name, value in changed)})"

    def __getstate__(self) -> dict[str, Any]:
        settings = self._settings()
        quant, tess = settings["quant"], settings["tess"]
        plain = {"quant": quant and dict(vars(quant)), "tess": tess and tess.slice_shape}
        return {"version": _VERSION, **settings, **plain}

    def __setstate__(self, state: Any) -> None:
        restore(self, state, _VERSION, quant=QuantSpec)


def _stamped(target: Description, source: Frame) -> Description:
    desc = source.desc
    if desc.timestamp is None and desc.frame_index is None:
        return target
    return target._replace(timestamp=desc.timestamp, frame_index=desc.frame_index)


_ANY_FORM = plans.Form(1, 1, PixelFormat.RGB, TensorDType.UInt8, CPU)
