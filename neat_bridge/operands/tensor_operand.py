"""`TensorOperand`: a tensor as a kernel sees it, with dimension 0 innermost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from neat_bridge.errors import BridgeTypeError, BridgeValueError
from neat_bridge.memory.storage import StorageKind
from neat_bridge.metadata.device import Device
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.layout import TensorLayout
from neat_bridge.metadata.parsing import as_instance, as_int, settle
from neat_bridge.operands import tiles
from neat_bridge.operands.components import (
    DIMENSIONS,
    TensorComponentType,
    decode_component,
    encode_component,
    innermost_first,
    value_of,
)
from neat_bridge.operands.names import c_identifier
from neat_bridge.operands.tiles import TensorTileSampler
from neat_bridge.operands.wrapping import placed_of
from neat_bridge.tensor import Tensor


@dataclass(frozen=True)
class TensorInfo:
    """A tensor in five dimensions, innermost first.

    Attributes:
        data_type: The element type.
        dims: The length of each dimension. Those that the tensor lacks are 1.
        strides: The stride of each in bytes. One that the tensor lacks steps over the one before.
        offset_first_element_in_bytes: Where the first element lies in the storage.
        layout: The order of the axes, outermost first.
        device: Where the memory is.
    """

    data_type: TensorDType
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    offset_first_element_in_bytes: int
    layout: TensorLayout
    device: Device


class TensorOperand:
    """A named tensor with its components, a default tile and a sampler.

    Components count dimensions from the innermost. Tiles and positions are in the order of
    `tensor.shape`, and may leave out trailing axes, as an index does.

    Args:
        name: A C identifier.
        tensor: A dense `Tensor`, ndarray or torch tensor of at most five axes.
        tile: The sides of the default tile. An axis that is left out, or None, is taken whole.
        tile_sampler: A `TensorTileSampler`, or its address mode.
    """

    def __init__(
        self,
        name: str,
        tensor: Any,
        tile: Sequence[int | None] | None = None,
        tile_sampler: Any = None,
    ) -> None:
        self._name = c_identifier(name, "An operand's name")
        self._tensor = tensor if isinstance(tensor, Tensor) else Tensor._of(placed_of(tensor))
        self._info = _info_of(self._tensor, name)
        self.tile = tile
        self.tile_sampler = tile_sampler

    @property
    def name(self) -> str:
        """The name under which its loads and stores are traced."""
        return self._name

    @property
    def tensor(self) -> Tensor:
        """The tensor itself."""
        return self._tensor

    @property
    def info(self) -> TensorInfo:
        """Its dimensions and strides, innermost first."""
        return self._info

    @property
    def storage_type(self) -> StorageKind:
        """Who owns the memory."""
        return self._tensor.storage.kind

    @property
    def data_type(self) -> TensorDType:
        """The element type."""
        return self._tensor.dtype

    @property
    def is_constant(self) -> bool:
        """Whether the tensor is read-only."""
        return self._tensor.read_only

    @property
    def tile(self) -> tuple[int, ...]:
        """The shape of the default tile. It can be set."""
        return self._tile

    @tile.setter
    def tile(self, sides: Sequence[int | None] | None) -> None:
        if not isinstance(sides, Sequence | None):
            raise BridgeTypeError(f"tile is {sides!r}. Give a side per axis, as in (32, 32).")
        shape = self._tensor.shape
        given = tiles.filled(tuple(sides or ()), (None,) * len(shape), "tile")
        self._tile = tuple(
            length if side is None else as_int(side, "A tile's side", 1)
            for side, length in zip(given, shape, strict=True)
        )

    @property
    def tile_sampler(self) -> TensorTileSampler:
        """How the default tile meets the border. It can be set."""
        return self._sampler

    @tile_sampler.setter
    def tile_sampler(self, sampler: Any) -> None:
        parsed = sampler if isinstance(sampler, TensorTileSampler) else TensorTileSampler(sampler)
        parsed._modes(self._tensor.ndim)
        self._sampler = parsed

    def positions(self) -> Iterator[tuple[int, ...]]:
        """Yield the positions of a grid of tiles that covers the tensor, in row-major order."""
        axes = zip(self._tensor.shape, self._tile, strict=True)
        return product(*(range(0, length, side or 1) for length, side in axes))

    def load(self, position: Sequence[int] = ()) -> Tensor:
        """Return the tile that starts at `position`: a View, or a Pack if it has to be padded.

        A negative position lies before the border. It does not count from the end.
        """
        operation = f"{self._name}.load"
        placed = tiles.load(self._tensor._placed, self._locate(position, operation), operation)
        return self._tensor._derived(placed)

    def store(self, position: Sequence[int], values: Any) -> None:
        """Write a tile at `position` with one Pack, or none if it is the view that `load` gave.

        `values` has the shape of the tile or of its part inside. What lies outside is dropped.
        """
        operation = f"{self._name}.store"
        spans = self._locate(position, operation)
        tiles.store(self._tensor._placed, spans, placed_of(values), operation)

    def component(self, component_type: Any) -> TensorComponentOperand:
        """Return any component: by its `TensorComponentType`, its name or its code."""
        return TensorComponentOperand(self, component_type)

    def stride1(self) -> TensorComponentOperand:
        """Return the stride of dimension 1, in bytes."""
        return self.component(TensorComponentType.Stride1)

    def stride2(self) -> TensorComponentOperand:
        """Return the stride of dimension 2, in bytes."""
        return self.component(TensorComponentType.Stride2)

    def stride3(self) -> TensorComponentOperand:
        """Return the stride of dimension 3, in bytes."""
        return self.component(TensorComponentType.Stride3)

    def stride4(self) -> TensorComponentOperand:
        """Return the stride of dimension 4, in bytes."""
        return self.component(TensorComponentType.Stride4)

    def dim0(self) -> TensorComponentOperand:
        """Return the length of dimension 0."""
        return self.component(TensorComponentType.Dim0)

    def dim1(self) -> TensorComponentOperand:
        """Return the length of dimension 1."""
        return self.component(TensorComponentType.Dim1)

    def dim2(self) -> TensorComponentOperand:
        """Return the length of dimension 2."""
        return self.component(TensorComponentType.Dim2)

    def dim3(self) -> TensorComponentOperand:
        """Return the length of dimension 3."""
        return self.component(TensorComponentType.Dim3)

    def dim4(self) -> TensorComponentOperand:
        """Return the length of dimension 4."""
        return self.component(TensorComponentType.Dim4)

    def dim1_dim2(self) -> TensorComponentOperand:
        """Return the product of the lengths of dimensions 1 and 2."""
        return self.component(TensorComponentType.Dim1xDim2)

    def dim1_dim2_dim3(self) -> TensorComponentOperand:
        """Return the product of the lengths of dimensions 1, 2 and 3."""
        return self.component(TensorComponentType.Dim1xDim2xDim3)

    def offset_first_element_in_bytes(self) -> TensorComponentOperand:
        """Return where the first element lies in the storage. A kernel's pointer includes it."""
        return self.component(TensorComponentType.OffsetFirstElement)

    def __repr__(self) -> str:
        return f"<TensorOperand {self._name}: {self._tensor._placed.desc}>"

    def _locate(self, position: Sequence[int], operation: str) -> list[tiles.Span]:
        return tiles.locate(self._tensor.shape, self._tile, self._sampler, position, operation)


@dataclass(frozen=True, repr=False)
class TensorComponentOperand:
    """One number that describes a tensor. `int()` gives it, and it serves as a kernel's scalar.

    Attributes:
        tensor: The operand that it describes.
        component_type: Its `TensorComponentType`, or the code of a fold that has no name.
    """

    tensor: TensorOperand
    component_type: int

    def __post_init__(self) -> None:
        as_instance(self.tensor, TensorOperand, "A component's tensor")
        kind, dimensions = decode_component(self.component_type)
        value = value_of(self.tensor.tensor._placed.desc, kind, dimensions)
        settle(self, component_type=encode_component(kind, *dimensions), _value=value)

    def __index__(self) -> int:
        return int(self.__dict__["_value"])

    def __repr__(self) -> str:
        name = getattr(self.component_type, "name", None) or f"{self.component_type:#010x}"
        return f"<TensorComponentOperand {name} of {self.tensor.name}: {int(self)}>"


def _info_of(tensor: Tensor, name: str) -> TensorInfo:
    desc = tensor._placed.desc
    desc.require_dense(f"The operand {name!r}")
    if len(desc.shape) > DIMENSIONS:
        raise BridgeValueError(
            f"The operand {name!r} has the shape {desc.shape}. Reshape it to {DIMENSIONS} axes."
        )
    return TensorInfo(desc.dtype, *innermost_first(desc), desc.offset, tensor.layout, desc.device)
