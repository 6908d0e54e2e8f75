"""`Kernel`: a compiled function behind the checks of its protocol."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from neat_bridge.conversion.gate import approve, convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.conversion.scopes import SCOPE
from neat_bridge.errors import BridgeError, BridgeTypeError
from neat_bridge.operands import declaration
from neat_bridge.operands.library import address_in, check_signature, load
from neat_bridge.operands.parameters import MemoryParameter, Passed, parameter_for, require_apart
from neat_bridge.operands.tensor_operand import TensorComponentOperand, TensorOperand
from neat_bridge.operands.wrapping import same_elements
from neat_bridge.ops.steps import Step, run
from neat_bridge.tensor import Tensor

if TYPE_CHECKING:
    from neat_bridge.operands.protocol import Protocol


class Kernel:
    """What `Protocol.bind` returns. Call it with the protocol's arguments, by position or by name.

    A pointer or a tensor is a `Tensor`, an ndarray, a torch tensor or a `TensorOperand`; a scalar
    is a number; and scratch memory is its number of elements. The GIL is released while the kernel
    runs, and several threads may call it at once.

    Attributes:
        protocol: Its interface.
        settings: The value that the library gives each setting, by name.
    """

    def __init__(self, protocol: Protocol, library: Any) -> None:
        name, arguments = protocol.name, protocol.arguments
        self.protocol = protocol
        self._library = load(library)
        address = address_in(self._library, name, f"void {name}(...)")
        check_signature(self._library, name, arguments)
        self.settings: Mapping[str, int] = MappingProxyType(
            {s.name: self._constant(declaration.setting_symbol(name, s)) for s in protocol.settings}
        )
        parameters = [parameter_for(argument) for argument in arguments]
        # A CFUNCTYPE releases the GIL however the library was loaded.
        self._function = ctypes.CFUNCTYPE(None, *(p.c_type for p in parameters))(address)
        self._names = [argument.name for argument in arguments]
        self._takers = [parameter.take for parameter in parameters]
        self._memory = {i: p for i, p in enumerate(parameters) if isinstance(p, MemoryParameter)}
        outputs = [i for i in self._memory if arguments[i].out()]
        self._apart = [(i, j) for i in outputs for j in self._memory if j < i or j not in outputs]

    def __call__(self, /, *values: Any, **named: Any) -> None:
        """Check every argument, copy the inputs that do not fit, and run the kernel.

        Raises:
            ConstraintError: An output does not fit, or no copy could make an input fit.
            ConversionError: The policy refuses a copy. No other copy has been made.
            ReadOnlyError: An output is read-only.
            BridgeValueError: An output overlaps another argument, or a scalar is out of range.
        """
        if named or len(values) != len(self._takers):
            values = self._in_order(values, named)
        # `passed` keeps all the memory alive and mapped until the call returns.
        passed: list[Passed] = []
        try:
            for index, take in enumerate(self._takers):
                passed.append(take(values[index]))
            for index, other in self._apart:
                first, second = passed[index], passed[other]
                if (first[3] < second[4] and second[3] < first[4]) or first[2].storage._map_fn:
                    require_apart(first, second, self._names[other])
        except BridgeError as error:
            self._blame(error, index)
            raise
        c_values = [item[0] for item in passed]
        if None in c_values:
            passed = self._adapted(values, passed)
            c_values = [item[0] for item in passed]
        elif SCOPE.get().collectors:
            self._record_view(passed)
        self._function(*c_values)

    def __repr__(self) -> str:
        return f"<Kernel {self.protocol.name}({', '.join(self._names)}) in {self._library._name}>"

    def _constant(self, symbol: str) -> int:
        address = address_in(self._library, symbol, f"const int64_t {symbol} = ...")
        return ctypes.c_int64.from_address(address).value

    def _in_order(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        rest = self._names[len(values) :]
        if len(values) + len(named) != len(self._names) or named.keys() != set(rest):
            raise BridgeTypeError(
                f"{self.protocol.name} was given {len(values)} arguments by position and "
                f"{list(named)} by name. Pass each of {self._names} once."
            )
        return (*values, *(named[name] for name in rest))

    def _adapted(self, values: tuple[Any, ...], given: list[Passed]) -> list[Passed]:
        """Approve the copies of all the inputs that do not fit, and only then make them."""
        passed = list(given)
        plans: dict[int, list[Step]] = {}
        try:
            for index, parameter in self._memory.items():
                if given[index][0] is None:
                    operation = f"{self.protocol.name}.{self._names[index]}"
                    steps = parameter.steps(given[index][2])
                    plans[index] = [step._replace(operation=operation) for step in steps]
                    for step in plans[index]:
                        approve(step.kind, operation, step.source, step.target)
            copies = []
            for index, steps in plans.items():
                copies.append((given[index][2], Tensor._of(run(given[index][2], steps))))
                passed[index] = self._takers[index](copies[-1][1])
            # The strides of the original would lead the kernel outside the copy.
            for index, value in enumerate(values):
                if isinstance(value, TensorComponentOperand):
                    for original, copy in copies:
                        if same_elements(original, value.tensor.tensor._placed):
                            moved = TensorOperand(value.tensor.name, copy)
                            passed[index] = self._takers[index](
                                moved.component(value.component_type)
                            )
        except BridgeError as error:
            self._blame(error, index)
            raise
        return passed

    def _record_view(self, passed: list[Passed]) -> None:
        if source := "; ".join(str(passed[index][2].desc) for index in self._memory):
            with convert(ConversionKind.View, self.protocol.name, source, "C kernel"):
                pass

    def _blame(self, error: BridgeError, index: int) -> None:
        error.args = (f"Argument {self._names[index]!r} of {self.protocol.name}: {error}",)
