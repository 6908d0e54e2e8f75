"""Call a compiled function, with every argument checked first."""

from __future__ import annotations

import ctypes
import traceback
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from neat_bridge.conversion.gate import approve, pass_view
from neat_bridge.conversion.scopes import SCOPE
from neat_bridge.errors import BridgeError, BridgeTypeError, BridgeValueError
from neat_bridge.memory.overlap import overlaps
from neat_bridge.memory.placed import Placed
from neat_bridge.operands import declaration
from neat_bridge.operands.arguments import Argument, Setting
from neat_bridge.operands.components import TensorComponentBitmask, decode_component, value_of
from neat_bridge.operands.library import address_in, check_signature, load
from neat_bridge.operands.parameters import (
    MemoryParameter,
    Passed,
    Windows,
    memory_of,
    parameter_for,
    require_apart,
)
from neat_bridge.operands.tensor_operand import TensorComponentOperand
from neat_bridge.operands.wrapping import same_elements
from neat_bridge.ops.steps import Step, result_of, run
from neat_bridge.tensor import Tensor

_LENGTHS = (TensorComponentBitmask.Dimension, TensorComponentBitmask.FoldedDimensions)


class CheckedFunction:
    """A function of a shared library, found and checked against its arguments and settings."""

    def __init__(
        self, name: str, arguments: Sequence[Argument], settings: Sequence[Setting], library: Any
    ) -> None:
        self._name = name
        self._library = load(library)
        address = address_in(self._library, name, f"void {name}(...)")
        check_signature(self._library, name, arguments)
        self.settings: Mapping[str, int] = MappingProxyType(
            {s.name: self._constant(declaration.setting_symbol(name, s)) for s in settings}
        )
        parameters = [parameter_for(argument) for argument in arguments]
        # A CFUNCTYPE releases the GIL however the library was loaded.
        self._function = ctypes.CFUNCTYPE(None, *(p.c_type for p in parameters))(address)
        self._names = [argument.name for argument in arguments]
        self._takers = [parameter.take for parameter in parameters]
        self._memory = {i: p for i, p in enumerate(parameters) if isinstance(p, MemoryParameter)}
        outputs = [i for i in self._memory if arguments[i].out()]
        # Outputs first, so that a storage which also holds an input is mapped for writing.
        self._order = sorted(enumerate(self._takers), key=lambda pair: pair[0] not in outputs)
        self._apart = [(i, j) for i in outputs for j in self._memory if j < i or j not in outputs]

    def __call__(self, /, *values: Any, **named: Any) -> None:
        """Check every argument, copy the inputs that do not fit, and run the kernel.

        Raises:
            ConstraintError: An output does not fit, or no copy could make an input fit and keep
                its values.
            ConversionError: The policy refuses a copy. No other copy has been made.
            ReadOnlyError: An output is read-only.
            BridgeValueError: An output overlaps another argument, or a scalar is out of range.
        """
        if named or len(values) != len(self._takers):
            values = self._in_order(values, named)
        # These two keep all the memory alive and mapped until the call returns.
        windows: Windows = {}
        try:
            passed = self._checked(values, windows)
        except BridgeError as error:
            if windows:
                # The traceback would hold the mappings for as long as the error is kept.
                traceback.clear_frames(error.__traceback__)
                windows.clear()
            raise
        self._function(*[item[0] for item in passed])

    def __repr__(self) -> str:
        return f"<Kernel {self._name}({', '.join(self._names)}) in {self._library._name}>"

    def _constant(self, symbol: str) -> int:
        address = address_in(self._library, symbol, f"const int64_t {symbol} = ...")
        return ctypes.c_int64.from_address(address).value

    def _in_order(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        rest = self._names[len(values) :]
        if len(values) + len(named) != len(self._names) or named.keys() != set(rest):
            raise BridgeTypeError(
                f"{self._name} was given {len(values)} arguments by position and "
                f"{list(named)} by name. Pass each of {self._names} once."
            )
        return (*values, *(named[name] for name in rest))

    def _checked(self, values: tuple[Any, ...], windows: Windows) -> list[Passed]:
        passed: list[Any] = [None] * len(values)
        fits = True
        try:
            for index, take in self._order:
                passed[index] = item = take(values[index], windows)
                if item[0] is None:
                    fits = False
            for index, other in self._apart:
                first, second = passed[index], passed[other]
                if first[2] < second[3] and second[2] < first[3]:
                    require_apart(values[index], values[other], self._names[other], windows)
        except BridgeError as error:
            self._blame(error, index)
            raise
        if not fits:
            self._adapt(values, passed, windows)
        elif SCOPE.get().collectors and self._memory:
            source = "; ".join(str(memory_of(values[index]).desc) for index in self._memory)
            pass_view(self._name, source, "C kernel")
        return passed

    def _adapt(self, values: tuple[Any, ...], passed: list[Passed], windows: Windows) -> None:
        """Approve the copies of all the inputs that do not fit, and only then make them."""
        given = {index: memory_of(values[index]) for index in self._memory}
        plans: dict[int, list[Step]] = {}
        try:
            for index, parameter in self._memory.items():
                if passed[index][0] is None:
                    operation = f"{self._name}.{self._names[index]}"
                    steps = parameter.steps(given[index])
                    plans[index] = [step._replace(operation=operation) for step in steps]
                    for step in plans[index]:
                        approve(step.kind, operation, step.source, step.target)
            for index, value in enumerate(values):
                if isinstance(value, TensorComponentOperand):
                    number = self._after_copies(value, given, plans)
                    passed[index] = self._takers[index](number, windows)
            for index, steps in plans.items():
                passed[index] = self._takers[index](Tensor._of(run(given[index], steps)), windows)
        except BridgeError as error:
            self._blame(error, index)
            raise

    def _after_copies(
        self,
        component: TensorComponentOperand,
        given: dict[int, Placed],
        plans: dict[int, list[Step]],
    ) -> int:
        """Return a component's value. The original's stride would lead a kernel outside a copy."""
        kind, dimensions = decode_component(component.component_type)
        own = memory_of(component.tensor)
        same = [index for index, placed in given.items() if same_elements(placed, own)]
        copied = [i for i in plans if (i in same if same else overlaps(given[i], own))]
        if kind in _LENGTHS or not copied:
            return int(component)
        results = [result_of(own.desc, plans.get(index, ())) for index in same]
        numbers = {value_of(desc, kind, dimensions) for desc in results}
        if len(numbers) != 1:
            raise BridgeValueError(
                f"It is {component!r}, but {self._names[copied[0]]!r} has to be copied from that "
                "memory, and the number may not hold for the copy. Make the copy before the call, "
                "and pass a component of it."
            )
        return numbers.pop()

    def _blame(self, error: BridgeError, index: int) -> None:
        error.args = (f"Argument {self._names[index]!r} of {self._name}: {error}",)
