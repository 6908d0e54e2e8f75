"""Turn a caller's values into C's: one class for each way of passing an argument."""

from __future__ import annotations

import ctypes
import math
import struct
from typing import Any, NamedTuple

import numpy as np

from neat_bridge.errors import BridgeValueError, ConstraintError
from neat_bridge.memory.host import aligned_bytes
from neat_bridge.memory.mapping import MapMode
from neat_bridge.memory.overlap import overlaps
from neat_bridge.memory.owner import Array
from neat_bridge.memory.placed import Placed
from neat_bridge.memory.storage import TensorBuffer
from neat_bridge.memory.torch_storage import TorchBuffer
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU
from neat_bridge.metadata.dtype import TensorDType, keeps_values
from neat_bridge.metadata.limits import check_limit
from neat_bridge.metadata.parsing import as_int
from neat_bridge.metadata.strides import extent, overlaps_itself, tidy_strides
from neat_bridge.operands.arguments import Argument
from neat_bridge.operands.scalars import encoder_for
from neat_bridge.operands.structured import ArgumentFormat
from neat_bridge.operands.tensor_operand import TensorOperand
from neat_bridge.operands.wrapping import first_address, glance, placed_of
from neat_bridge.ops.copying import pack_step
from neat_bridge.ops.steps import Step
from neat_bridge.planner import TensorConstraint
from neat_bridge.planner.adapters import steps_for
from neat_bridge.tensor import Tensor

# What C receives (None if a copy must come first), the object that keeps it valid, and the
# addresses between which it lies. A plain tuple, since every call makes one per argument.
Passed = tuple[Any, object, float, float]
# The bytes of each storage that a call has mapped.
Windows = dict[TensorBuffer, Array]

_MOST_FORMS = 256
_READ, _READ_WRITE = MapMode.Read, MapMode.ReadWrite
_pack_pointer = struct.Struct("P0q").pack


class ScalarParameter:
    """A number, by value."""

    def __init__(self, argument: Argument) -> None:
        dtype = TensorDType.parse(argument.stype.type.dtype)
        self.c_type = np.ctypeslib.as_ctypes_type(
            np.uint16 if dtype is TensorDType.Float16 else dtype.carrier
        )
        self._encode = encoder_for(argument.stype.type, dtype)

    def take(self, value: Any, windows: Windows) -> Passed:
        """Check the number against its type."""
        return self._encode(value), None, 0, 0


class ScratchParameter:
    """Memory of the call's own, so that threads can share a kernel."""

    c_type = ctypes.c_void_p

    def __init__(self, argument: Argument) -> None:
        element = argument.stype.type
        self._bits = 4 if element.is_packed else 8 * (element.dtype or TensorDType.UInt8).itemsize

    def take(self, value: Any, windows: Windows) -> Passed:
        """Allocate as many zeroed elements as `value` says."""
        size = (as_int(value, "The number of scratch elements", 0) * self._bits + 7) // 8
        check_limit("max_output_bytes", size, "The scratch memory's size in bytes")
        scratch = aligned_bytes(size, zeroed=True)
        return first_address(scratch), scratch, 0, 0


class _Form(NamedTuple):
    """What follows from a dtype, shape and strides that fit. `fields` ends the C struct."""

    fields: bytes
    alignment: int
    low: int
    high: int


class MemoryParameter:
    """The caller's own memory, as a plain pointer or as a struct with its strides."""

    c_type = ctypes.c_void_p

    def __init__(self, argument: Argument) -> None:
        self._argument = argument
        self._written = argument.out()
        self._strided = argument.stype.format is ArgumentFormat.Tensor
        self._constraint = TensorConstraint(
            dtypes=argument.stype.type.dtype,
            rank=argument.stype.ndims if self._strided else None,
            device=CPU,
            contiguous=not self._strided,
        )
        self._forms: dict[tuple[Any, ...], _Form] = {}

    def take(self, value: Any, windows: Windows) -> Passed:
        """Map the memory if it fits. An output that does not is refused."""
        if type(value) is Tensor:
            return self._take_placed(value._placed, windows)
        seen = glance(value, self._written)
        if seen is None:
            return self._take_placed(memory_of(value), windows)
        key, address, keep, room = seen
        if form := self._forms.get(key):
            fields, alignment, low, high = form
            if high <= room and not address % alignment:
                passed = _pack_pointer(address) + fields if fields else address
                return passed, keep, address + low, address + high
        placed = placed_of(value)
        taken = self._take_placed(placed, windows)
        if taken[0] is not None:
            self._learn(key, placed.desc)
        return taken

    def _take_placed(self, placed: Placed, windows: Windows) -> Passed:
        desc, storage = placed.desc, placed.storage
        form = self._forms.get(desc[:3])
        if form is None or desc.planes or desc.device is not CPU:
            if faults := self._faults(desc):
                return self._misfit(placed, faults)
            form = form or self._learn(desc[:3], desc)
        fields, alignment, low, high = form
        if self._written and desc.read_only:
            placed.require_writable()
        keep: object
        if isinstance(storage, TorchBuffer):
            # Not through numpy(), which forbids the owner ever to resize the tensor again.
            keep, address = storage, storage.data + desc.offset
        elif (keep := storage._ready_array(desc)) is not None:
            address = first_address(keep)
        else:
            keep = self._bytes_of(storage, windows)
            address = first_address(keep) + desc.offset
        if address % alignment and high:
            return self._misfit(placed, [f"address {address:#x} is not aligned to {alignment}"])
        passed = _pack_pointer(address) + fields if fields else address
        return passed, keep, address + low, address + high

    def _bytes_of(self, storage: TensorBuffer, windows: Windows) -> Array:
        # Two mappings of one storage can be two copies, and the last to be written back would win.
        memory = windows.get(storage)
        if memory is None:
            memory = storage._access(_READ_WRITE) if self._written else storage._host_bytes(_READ)
            if storage.map_fn:
                windows[storage] = memory
        return memory

    def steps(self, placed: Placed) -> list[Step]:
        """Decide the copies that make an input fit."""
        # The planner knows nothing of alignment, but all new memory is aligned.
        return steps_for(placed, self._constraint) or [pack_step(placed.desc, "adapt")]

    def _faults(self, desc: Description) -> list[str]:
        desc.require_dense("A kernel")
        unmet = self._constraint._unmet(desc, ())
        if "rank" in unmet:
            raise ConstraintError(
                f"It is {desc}: {unmet['rank']}. Index or reshape it.", [unmet["rank"]]
            )
        if "dtype" in unmet:
            self._require_castable(desc, unmet["dtype"])
        faults, itemsize = list(unmet.values()), desc.dtype.itemsize
        if any(stride % itemsize for stride in tidy_strides(desc.shape, desc.strides, itemsize)):
            faults.append(f"strides {desc.strides} are not aligned to {itemsize}")
        if self._written and overlaps_itself(desc.shape, desc.strides, itemsize):
            faults.append(f"strides {desc.strides} make elements share memory")
        return faults

    def _require_castable(self, desc: Description, fault: str) -> None:
        element, (wanted,) = self._argument.stype.type, self._constraint.dtypes
        if element.is_packed:
            raise ConstraintError(
                f"It is {desc}, and a cast would not pack it. Pass uint8, with two "
                f"{element.name} values in each byte.",
                [fault],
            )
        only_rounds = desc.dtype.is_float and wanted.is_float
        if not (self._written or only_rounds or keeps_values(desc.dtype, wanted)):
            raise ConstraintError(
                f"It is {desc}: {fault}, and a cast could change values. Pass {wanted.label}; "
                f"Tensor.to({wanted.label!r}) makes that cast.",
                [fault],
            )

    def _misfit(self, placed: Placed, faults: list[str]) -> Passed:
        if self._written:
            raise ConstraintError(
                f"It is {placed.desc}: {'; '.join(faults)}. An output is never replaced by a copy, "
                f"so pass memory that fits ({self._argument.stype}, on the CPU).",
                faults,
            )
        return None, None, -math.inf, math.inf

    def _learn(self, key: tuple[Any, ...], desc: Description) -> _Form:
        itemsize = desc.dtype.itemsize
        strides = tidy_strides(desc.shape, desc.strides, itemsize)
        numbers = (*desc.shape[::-1], *strides[::-1]) if self._strided else ()
        form = _Form(
            struct.pack(f"{len(numbers)}q", *numbers),
            max(itemsize, self._argument.alignment),
            *extent(desc.shape, strides, itemsize),
        )
        if len(self._forms) >= _MOST_FORMS:
            self._forms.clear()
        self._forms[key] = form
        return form


Parameter = ScalarParameter | ScratchParameter | MemoryParameter


def parameter_for(argument: Argument) -> Parameter:
    """Return what passes this argument."""
    if argument.stype.format is ArgumentFormat.Scalar:
        return ScalarParameter(argument)
    if argument.stype.format is ArgumentFormat.LocalPointer:
        return ScratchParameter(argument)
    return MemoryParameter(argument)


def memory_of(value: Any) -> Placed:
    """Return the memory of whatever may be passed for a pointer or a tensor."""
    return placed_of(value.tensor if isinstance(value, TensorOperand) else value)


def require_apart(output: Any, other: Any, name: str, windows: Windows) -> None:
    """Raise if an output shares a byte with the argument called `name`."""
    first, second = (
        Placed(TensorBuffer(data=windows[p.storage]), p.desc) if p.storage in windows else p
        for p in (memory_of(output), memory_of(other))
    )
    if overlaps(first, second):
        raise BridgeValueError(
            f"It overlaps {name!r}. Pass separate memory, or declare one 'in_out' argument."
        )
