"""Where memory lives."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from neat_bridge._lazy import is_instance
from neat_bridge.errors import BridgeError, BridgeValueError
from neat_bridge.metadata.parsing import Named, as_int, hash_of, settle


class DeviceType(Named):
    """A kind of processor: the CPU, SiMa's three, and those that torch drives."""

    CPU = 0
    SIMA_APU = 1
    SIMA_CVU = 2
    SIMA_MLA = 3
    UNKNOWN = 4
    CUDA = 5
    MPS = 6
    XPU = 7
    HPU = 8
    MTIA = 9
    XLA = 10
    IPU = 11
    MAIA = 12
    PRIVATEUSEONE = 13

    @classmethod
    def _aliases(cls) -> Mapping[str, str]:
        return {"apu": "SIMA_APU", "cvu": "SIMA_CVU", "mla": "SIMA_MLA"}


SIMA_TYPES = (DeviceType.SIMA_APU, DeviceType.SIMA_CVU, DeviceType.SIMA_MLA)


@dataclass(frozen=True, eq=False)
class Device:
    """One device. Strings such as `"cuda:1"` and torch's devices are accepted in its place.

    Attributes:
        type: The kind of processor.
        id: Which one of that kind.
        emulated: Whether host memory stands in for it. Comparisons ignore this.
    """

    type: DeviceType = DeviceType.CPU
    id: int = 0
    emulated: bool = False

    def __post_init__(self) -> None:
        settle(self, type=DeviceType.parse(self.type), id=as_int(self.id, "A device's id", 0))
        if self.type is DeviceType.CPU and self.id:
            raise BridgeValueError(f"There is no cpu:{self.id}. Use 'cpu'.")

    @classmethod
    def parse(cls, value: Any) -> Device:
        """Return the device that `value` is or names."""
        if isinstance(value, Device):
            return value
        if is_instance(value, "torch", "device"):
            value = str(value)
        if not isinstance(value, str):
            return cls(value)
        kind, colon, index = value.partition(":")
        if colon and not (index.isascii() and index.isdigit()):
            raise BridgeValueError(f"{value!r} is no device. Write it as 'cpu' or 'cuda:0'.")
        return cls(DeviceType.parse(kind), int(index or 0))

    @cached_property
    def name(self) -> str:
        """The string that `parse` reads back."""
        return "cpu" if self.type is DeviceType.CPU else f"{self.type.label}:{self.id}"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Device):
            with contextlib.suppress(BridgeError):
                other = self.parse(other)
        return isinstance(other, Device) and self.type is other.type and self.id == other.id

    __hash__ = hash_of("name")

    def __getstate__(self) -> list[Any]:
        return [self.type, self.id, self.emulated]

    def __setstate__(self, state: list[Any]) -> None:
        Device.__init__(self, *state)

    def __str__(self) -> str:
        return f"{self.name} (emulated)" if self.emulated else self.name


CPU = Device()


class TensorMemory(Named):
    """Where a new tensor is placed. A65 is the CPU and EV74 the CVU; Auto moves nothing."""

    EV74 = 0
    CPU = 1
    MLA = 2
    A65 = 3
    Auto = 4

    @property
    def device(self) -> Device | None:
        """The device of this placement, or None for Auto."""
        return _PLACEMENTS.get(self)


_PLACEMENTS = {
    TensorMemory.EV74: Device(DeviceType.SIMA_CVU),
    TensorMemory.MLA: Device(DeviceType.SIMA_MLA),
    TensorMemory.CPU: CPU,
    TensorMemory.A65: CPU,
}
