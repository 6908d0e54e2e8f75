"""The public `Tensor`. Its methods only forward; each module here holds one group of them."""

from __future__ import annotations

from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from typing import TYPE_CHECKING, Any, SupportsIndex

from neat_bridge.errors import BridgeValueError
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.storage import TensorBuffer
from neat_bridge.metadata.description import Plane
from neat_bridge.metadata.device import Device
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.metadata.labels import describe
from neat_bridge.metadata.layout import TensorAxisSemantic, TensorLayout
from neat_bridge.metadata.parsing import as_instance
from neat_bridge.metadata.semantic import Semantic, TensorRouteMeta
from neat_bridge.ops import payload, pickling
from neat_bridge.tensor.constructors import Constructors
from neat_bridge.tensor.conversions import Conversions
from neat_bridge.tensor.exports import Exports

if TYPE_CHECKING:
    from typing_extensions import Self


class Tensor(Constructors, Conversions, Exports):
    """Memory with a description: dtype, shape, strides, device, and what the numbers mean.

    The description never reaches outside the storage, and is immutable, except that a result which
    is written again through `out=` follows its new frame. The tensor keeps its memory alive, and so
    does everything made from it. Most tensors come from a `from_*` method; the constructor
    describes a storage directly.

    Args:
        storage: The memory.
        dtype: The element type.
        shape: The length of each axis; (height, width) for a composite.
        strides_bytes: One stride per axis; tight by default.
        byte_offset: Where the first element lies.
        layout: The order of the axes.
        axis_semantics: A label per axis, for orders that no layout names.
        planes: The planes of a composite.
        semantic: What the numbers mean.
        fmt: A pixel format; short for an image `semantic`.
        color_space: How YUV samples are read.
        read_only: Refuse writes. By default as the storage does.
        route: Which output of which stage this is.
        device: If given, it must be the storage's.
    """

    __slots__ = ()

    def __init__(
        self,
        storage: TensorBuffer,
        *,
        dtype: Any = "uint8",
        shape: Sequence[int],
        strides_bytes: Sequence[int] | None = None,
        byte_offset: int = 0,
        layout: TensorLayout | str | None = None,
        axis_semantics: Sequence[TensorAxisSemantic | str] | None = None,
        planes: Sequence[Plane] = (),
        semantic: Semantic | None = None,
        fmt: PixelFormat | str | None = None,
        color_space: str | None = None,
        read_only: bool | None = None,
        route: TensorRouteMeta | None = None,
        device: Device | str | None = None,
    ) -> None:
        as_instance(storage, TensorBuffer, "storage (arrays go to Tensor.from_numpy)")
        if device is not None and Device.parse(device) != storage.device:
            raise BridgeValueError(f"device is {device}, but {storage!r} is not there. Use to().")
        desc = describe(
            dtype,
            shape,
            strides_bytes,
            byte_offset,
            planes=planes,
            read_only=storage.read_only if read_only is None else read_only,
            device=storage.device,
            layout=layout,
            axis_semantics=axis_semantics,
            semantic=semantic,
            fmt=fmt,
            color_space=color_space,
            route=route,
        )
        self._placed = Placed(storage, desc).check()
        payload.check_text(self._placed)

    def __copy__(self) -> Self:
        return self._derived(self._placed.viewed(self._placed.desc))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._of(pickling.deep_copy(self._placed))

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return Tensor._unpickle, pickling.dump(self._placed, int(protocol))

    # Stored pickles name this method.
    @staticmethod
    def _unpickle(state: Any, buffer: Any) -> Tensor:
        return Tensor._of(pickling.load(state, buffer))


Tensor._unpickle.__module__ = "neat_bridge"
# Those of release 3f501a4 name it so.
_unpickle = Tensor._unpickle


def _attach(state: Any, handle: bytes) -> Tensor:
    return Tensor._of(pickling.load_shared(state, handle))


def _reduce_for_process(tensor: Tensor) -> tuple[Any, ...]:
    if not tensor.is_shared():
        return tensor.__reduce_ex__(4)
    return _attach, pickling.dump_shared(tensor._placed)


ForkingPickler.register(Tensor, _reduce_for_process)
