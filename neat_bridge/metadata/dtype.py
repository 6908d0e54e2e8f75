"""Element types. The library keeps its own, since NumPy lacks bfloat16 and float8."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from neat_bridge._lazy import is_instance, torch
from neat_bridge.errors import BridgeTypeError
from neat_bridge.metadata.parsing import Named


class TensorDType(Named):
    """An element type. NumPy's dtypes, torch's and their names are accepted in its place.

    Attributes:
        itemsize: Bytes per element.
        in_numpy: Whether NumPy has this type.
        carrier: The NumPy dtype that holds its bits: itself, or an unsigned integer of its size.
    """

    itemsize: int
    in_numpy: bool
    carrier: np.dtype[Any]

    Bool = "bool"
    UInt8 = "uint8"
    UInt16 = "uint16"
    UInt32 = "uint32"
    UInt64 = "uint64"
    Int8 = "int8"
    Int16 = "int16"
    Int32 = "int32"
    Int64 = "int64"
    Float16 = "float16"
    BFloat16 = "bfloat16"
    Float32 = "float32"
    Float64 = "float64"
    Complex64 = "complex64"
    Complex128 = "complex128"
    Float8E4M3FN = "float8_e4m3fn"
    Float8E4M3FNUZ = "float8_e4m3fnuz"
    Float8E5M2 = "float8_e5m2"
    Float8E5M2FNUZ = "float8_e5m2fnuz"
    Float8E8M0FNU = "float8_e8m0fnu"

    def __init__(self, name: str) -> None:
        stand_in = "uint16" if name == "bfloat16" else "uint8" if "float8" in name else None
        self.in_numpy = stand_in is None
        self.carrier = np.dtype(stand_in or name)
        self.itemsize = self.carrier.itemsize

    def __eq__(self, other: object) -> bool:
        if isinstance(other, TensorDType):
            return self is other
        try:
            return self is self.parse(other)
        except BridgeTypeError:
            return False

    __hash__ = Named.__hash__

    @classmethod
    def parse(cls, value: Any) -> TensorDType:
        """Return the type that `value` is or names. It must be in the machine's byte order."""
        if isinstance(value, cls):
            return value
        if isinstance(value, str) and value in ("float", "int"):
            raise BridgeTypeError(
                f"{value!r} has 64 bits in NumPy and 32 in torch. Say '{value}32' or '{value}64'."
            )
        if is_instance(value, "torch", "dtype"):
            name = str(value).removeprefix("torch.")
        elif isinstance(value, str) and value.lower() in _BY_NAME:
            name = value.lower()
        elif is_swapped(value):
            raise BridgeTypeError(
                f"{value!r} is not in this machine's byte order, and a Tensor always is. To read "
                "such bytes, pass np.frombuffer(data, dtype) to Tensor.from_numpy; to write them, "
                "call to_numpy().astype(dtype)."
            )
        else:
            try:
                name = "" if value is None else np.dtype(value).name
            except (TypeError, ValueError, SyntaxError):
                name = ""
        if name not in _BY_NAME:
            raise BridgeTypeError(
                f"{value!r} is no dtype that a Tensor can hold. Use one of {', '.join(_BY_NAME)}."
            )
        return _BY_NAME[name]

    @cached_property
    def label(self) -> str:
        """The name that NumPy and torch use."""
        return str(self._value_)

    @property
    def torch(self) -> Any:
        """The same type in torch."""
        return getattr(torch, self._value_)

    @cached_property
    def is_float(self) -> bool:
        """Whether this is a real floating-point type."""
        return "float" in self._value_

    @property
    def is_integer(self) -> bool:
        """Whether this is a signed or unsigned integer type."""
        return "int" in self._value_


_BY_NAME = {dtype.label: dtype for dtype in TensorDType}


def is_swapped(value: Any) -> bool:
    """Tell whether `value` is or names a NumPy dtype that is not in the machine's byte order."""
    try:
        return not np.dtype(value).isnative
    except (TypeError, ValueError, SyntaxError):
        return False


def element_type(dtype: Any) -> TensorDType:
    """Return the type of an array's values, in either byte order. The caller sees to the order."""
    return TensorDType.parse(np.dtype(dtype).newbyteorder("=") if is_swapped(dtype) else dtype)


def keeps_values(source: TensorDType, target: TensorDType) -> bool:
    """Tell whether a cast from `source` to `target` is exact for every value."""
    if target is TensorDType.BFloat16:
        return source.itemsize == 1
    if source.is_integer and source.itemsize == 8:
        return False  # NumPy calls the cast to float64 safe, though it rounds.
    # Of the floats that NumPy lacks, two have float32's exponent, and the rest fit float16.
    wide = source in (TensorDType.BFloat16, TensorDType.Float8E8M0FNU)
    as_numpy = source.carrier if source.in_numpy else np.dtype(np.float32 if wide else np.float16)
    return target.in_numpy and bool(np.can_cast(as_numpy, target.carrier))
