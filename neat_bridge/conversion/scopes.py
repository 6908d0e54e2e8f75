"""`policy`, `trace` and `stage`: the state that the gate reads, kept in a context variable."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Iterable
from contextvars import ContextVar, Token
from types import FrameType
from typing import Any, Generic, TypeVar

from neat_bridge.conversion.collector import ConversionTraceCollector
from neat_bridge.conversion.decorating import F, Guard, decorate
from neat_bridge.conversion.kinds import ConversionKind, ConversionPolicy
from neat_bridge.metadata.parsing import as_instance, as_int

_Given = TypeVar("_Given")
# Gives the fields of a scope that a block replaces.
Change = Callable[["Scope"], dict[str, Any]]
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR | inspect.CO_COROUTINE


class _Entry:
    """One entry into a block. `change` is None once it has been revoked."""

    def __init__(self, change: Change) -> None:
        self.change: Change | None = change

    def revoke(self) -> None:
        """End this in every context, since one context cannot set another's variable."""
        self.change = None
        for reference in _SCOPES.copy():
            if (scope := reference()) is not None and self in scope.entries:
                vars(scope).update(vars(Scope(scope.entries)))


class Scope:
    """Everything that the open blocks have set. It changes only when an entry is revoked."""

    def __init__(self, entries: Iterable[_Entry]) -> None:
        self.policy = ConversionPolicy.AllowWithTrace
        self.allow: frozenset[ConversionKind] = frozenset()
        self.max_bytes: int | None = None
        self.collectors: tuple[ConversionTraceCollector, ...] = ()
        self.stages: tuple[str, ...] = ()
        self.entries: tuple[_Entry, ...] = ()
        for entry in entries:
            if (change := entry.change) is not None:
                vars(self).update(change(self), entries=(*self.entries, entry))
        _SCOPES.add(weakref.ref(self, _SCOPES.discard))


# Not a WeakSet, which cannot be read while another thread adds to it.
_SCOPES: set[weakref.ref[Scope]] = set()
DEFAULT_SCOPE = Scope(())
SCOPE: ContextVar[Scope] = ContextVar("neat_bridge.scope", default=DEFAULT_SCOPE)


def _set(entries: Iterable[_Entry]) -> Token[Scope]:
    scope = Scope(entries)
    return SCOPE.set(scope if scope.entries else DEFAULT_SCOPE)


def _suspendable_caller(frame: FrameType | None) -> int | None:
    """Identify the generator or coroutine that called `frame`, if one did."""
    caller = frame.f_back if frame else None
    return id(caller) if caller and caller.f_code.co_flags & _SUSPENDS else None


class Block(Generic[_Given]):
    """A `with` block or a decorator. It can be entered again, on any thread."""

    def __init__(self, change: Change, given: _Given) -> None:
        self._change, self._given = change, given
        self._open: dict[_Entry, tuple[Token[Scope], int | None]] = {}

    def __enter__(self) -> _Given:
        entry, maker = _Entry(self._change), _suspendable_caller(inspect.currentframe())
        self._open[entry] = _set((*SCOPE.get().entries, entry)), maker
        return self._given

    def __exit__(self, *exception: object) -> None:
        # A block in a generator can end out of turn, or in a task that never entered it.
        entries = SCOPE.get().entries
        ending = self._ending(entries, _suspendable_caller(inspect.currentframe()))
        if ending is None:
            return
        try:
            SCOPE.reset(self._open.pop(ending)[0])
        except ValueError:  # It was entered in another context.
            ending.revoke()
        _set(entry for entry in entries if entry is not ending)

    def _ending(self, entries: tuple[_Entry, ...], frame: int | None) -> _Entry | None:
        """Return the entry that ends: the caller's own, this context's last, or the only one."""
        opened = self._open.copy()
        here = [entry for entry in entries if entry in opened]
        own = [entry for entry in (opened if frame else here) if opened[entry][1] == frame]
        if found := own or here:
            return found[-1]
        return next(iter(opened)) if len(opened) == 1 else None

    def __call__(self, function: F) -> F:
        """Return `function` with this block around its body."""
        return decorate(function, lambda: _Body(self._change))


class _Body(Guard):
    """Guards one call of a decorated function. Blocks that it opens are suspended with it."""

    def __init__(self, change: Change) -> None:
        self._entry = _Entry(change)
        self._own = [self._entry]

    def __enter__(self) -> None:
        self._callers = SCOPE.get().entries
        _set((*self._callers, *self._own))

    def __exit__(self, *exception: object) -> None:
        entries, callers, self._callers = SCOPE.get().entries, self._callers, ()
        self._own = [entry for entry in entries if entry not in callers]
        _set(entry for entry in entries if entry in callers)

    def returned(self) -> None:
        """Leave open the blocks that the function entered for its caller, as in an `ExitStack`."""
        if left_open := [entry for entry in self._own if entry is not self._entry]:
            _set((*SCOPE.get().entries, *left_open))


def policy(
    policy: ConversionPolicy | str,
    allow: Iterable[ConversionKind | str] | ConversionKind | str = (),
    max_bytes: int | None = None,
) -> Block[None]:
    """Set the conversion policy for a `with` block or a function. The innermost one wins whole.

    Args:
        policy: "strict" refuses copies, "allow_with_trace" records every conversion in the open
            traces, and "allow_silent" records none.
        allow: Kinds that Strict passes besides Reinterpret and View.
        max_bytes: The most that one conversion may write, under any policy.
    """
    kinds = [allow] if isinstance(allow, (str, ConversionKind)) else allow
    rule = ConversionPolicy.parse(policy)
    allowed = frozenset(map(ConversionKind.parse, as_instance(kinds, Iterable, "allow")))
    cap = None if max_bytes is None else as_int(max_bytes, "max_bytes", 0)
    return Block(lambda scope: {"policy": rule, "allow": allowed, "max_bytes": cap}, None)


def trace(collector: ConversionTraceCollector | None = None) -> Block[ConversionTraceCollector]:
    """Record the conversions of a `with` block in `collector`, or in a new one.

    Traces nest, and an entry reaches every open one.
    """
    log = ConversionTraceCollector() if collector is None else collector
    as_instance(log, ConversionTraceCollector, "collector")

    def opened(scope: Scope) -> dict[str, Any]:
        others = (open_log for open_log in scope.collectors if open_log is not log)
        return {"collectors": (*others, log)}

    return Block(opened, log)


def stage(label: str) -> Block[None]:
    """Put `label` before the name of every conversion in a `with` block."""
    as_instance(label, str, "A stage")
    return Block(lambda scope: {"stages": (*scope.stages, label)}, None)
