"""The parts of a protocol: arguments and settings."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from neat_bridge.errors import BridgeValueError
from neat_bridge.memory.host import ALIGNMENT
from neat_bridge.metadata.parsing import Named, as_int, settle
from neat_bridge.operands.names import c_identifier
from neat_bridge.operands.structured import ArgumentFormat, ElementType, StructuredType


class ArgumentDirection(Named):
    """Whether the kernel reads an argument, writes it, or does both."""

    In = 0b01
    Out = 0b10
    InOut = 0b11


@dataclass(frozen=True, init=False)
class Argument:
    """One argument of a kernel.

    Args:
        name: A C identifier. Errors name the argument by it, and calls may use it as a keyword.
        direction: An `Argument.Direction`, or "in", "out" or "in_out".
        stype: Its `StructuredType`; for a scalar, the element type alone will do.
        alignment: A power of two, up to 64, that must divide the address of the first element.
            The size of an element always must.
    """

    Direction = ArgumentDirection

    name: str
    direction: ArgumentDirection
    stype: StructuredType
    alignment: int

    def __init__(
        self, name: str, direction: ArgumentDirection | str, stype: Any, *, alignment: int = 1
    ) -> None:
        settle(
            self,
            name=c_identifier(name, "An argument's name"),
            direction=ArgumentDirection.parse(direction),
            stype=stype if isinstance(stype, StructuredType) else StructuredType(stype),
            alignment=as_int(alignment, f"The alignment of {name!r}", 1),
        )
        if ALIGNMENT % self.alignment:
            raise BridgeValueError(
                f"The alignment of {name!r} is {alignment}. Give a power of two up to {ALIGNMENT}."
            )
        if self.stype.format is ArgumentFormat.Scalar and self.out():
            raise BridgeValueError(
                f"{name!r} is a Scalar, which C takes by value and cannot hand back. Declare a "
                "'global_pointer', and pass an array of one element."
            )
        if self.stype.format is ArgumentFormat.Scalar and self.stype.type is ElementType.any:
            raise BridgeValueError(f"{name!r} is a Scalar of any type. Name one, such as 'f32'.")

    def in_(self) -> bool:
        """Tell whether the kernel reads it."""
        return self.direction is not ArgumentDirection.Out

    def out(self) -> bool:
        """Tell whether the kernel writes it."""
        return self.direction is not ArgumentDirection.In


@dataclass(frozen=True)
class Setting:
    """An integer constant that each implementation of a protocol defines, such as its tile size.

    In C it is `const int64_t KERNEL_NAME`; Python reads it from `Kernel.settings`.

    Attributes:
        name: A C identifier.
    """

    name: str

    def __post_init__(self) -> None:
        c_identifier(self.name, "A setting's name")
