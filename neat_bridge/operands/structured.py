"""The type of a kernel's argument: its elements, and the form in which they arrive."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from neat_bridge.errors import BridgeValueError
from neat_bridge.metadata.dtype import TensorDType
from neat_bridge.metadata.limits import check_limit
from neat_bridge.metadata.parsing import Named, as_int, settle


class ElementType(Named):
    """An element type. The number counts bits, where NumPy's codes count bytes.

    `bf8` is float8 e5m2 and `hf8` is e4m3. The 4-bit types travel in uint8 tensors, two to a byte.
    """

    u64 = "uint64"
    s64 = "int64"
    u32 = "uint32"
    s32 = "int32"
    u16 = "uint16"
    s16 = "int16"
    u8 = "uint8"
    s8 = "int8"
    u4 = "uint4"
    s4 = "int4"
    f64 = "float64"
    f32 = "float32"
    f16 = "float16"
    bf16 = "bfloat16"
    bf8 = "float8_e5m2"
    hf8 = "float8_e4m3fn"
    f8_e8m0 = "float8_e8m0fnu"
    f4_e2m1 = "float4_e2m1"
    f4_e3m0 = "float4_e3m0"
    any = "any"

    @classmethod
    def _aliases(cls) -> Mapping[str, str]:
        return {member.value: member.name for member in cls}

    @classmethod
    def parse(cls, value: Any) -> ElementType:
        """Return the member that `value` is or names, or the one for a NumPy or torch dtype."""
        named = isinstance(value, (str, cls))
        return super().parse(value if named else TensorDType.parse(value).label)

    @property
    def is_packed(self) -> bool:
        """Whether two elements share a byte."""
        return self.name in ("u4", "s4", "f4_e2m1", "f4_e3m0")

    @property
    def dtype(self) -> TensorDType | None:
        """The dtype of a tensor that holds it; None for `any`."""
        if self is ElementType.any:
            return None
        return TensorDType.UInt8 if self.is_packed else TensorDType(self.value)

    @property
    def c_name(self) -> str:
        """Its type in C. What C lacks is an unsigned integer that holds the bits."""
        if self.dtype is None:
            return "void"
        carrier = self.dtype.carrier.name
        floats = {"float64": "double", "float32": "float", "float16": "uint16_t"}
        return floats.get(carrier, f"{carrier}_t")


class ArgumentFormat(Named):
    """How an argument reaches C.

    Attributes:
        Scalar: A number, by value.
        GlobalPointer: A pointer to contiguous elements.
        LocalPointer: A pointer to scratch memory. The caller gives its number of elements.
        Tensor: A pointer to a struct of `data`, `dim` and `stride`, so any strides will do.
    """

    Scalar = 0
    GlobalPointer = 1
    LocalPointer = 2
    Tensor = 3


@dataclass(frozen=True, init=False)
class StructuredType:
    """The type of one argument.

    Args:
        type: A `StructuredType.Type`, its name (`"u8"`), or a dtype. A `StructuredType.Format`
            or a rank may stand here alone, for elements of any type.
        format: A `StructuredType.Format` or its name. By default Tensor if `ndims` is given, and
            otherwise Scalar.
        ndims: The rank of a Tensor; 1 by default.
    """

    Type = ElementType
    Format = ArgumentFormat

    type: ElementType
    format: ArgumentFormat
    ndims: int

    def __init__(
        self,
        type: Any = "any",
        format: ArgumentFormat | str | None = None,
        ndims: int | None = None,
    ) -> None:
        if format is None and ndims is None:
            if isinstance(type, ArgumentFormat):
                type, format = "any", type
            elif isinstance(type, int):
                type, ndims = "any", type
        implied = "scalar" if ndims is None else "tensor"
        form = ArgumentFormat.parse(implied if format is None else format)
        rank = 1 if ndims is None else as_int(ndims, "ndims", 1)
        check_limit("max_rank", rank, "ndims")
        if rank != 1 and form is not ArgumentFormat.Tensor:
            raise BridgeValueError(
                f"ndims is {rank}, but a {form.name} has no axes. Use the format 'tensor'."
            )
        settle(self, type=ElementType.parse(type), format=form, ndims=rank)

    def __str__(self) -> str:
        rank = f" of rank {self.ndims}" if self.format is ArgumentFormat.Tensor else ""
        return f"{self.type.name} {self.format.name}{rank}"
