"""Decorate a function so that a context holds whenever its body runs, and at no other time.

`contextlib.ContextDecorator` covers only the call, which for a generator or a coroutine runs none
of the body.
"""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

from neat_bridge.errors import BridgeTypeError

F = TypeVar("F", bound=Callable[..., Any])


class Guard(AbstractContextManager[None]):
    """The context of one call, which is entered and left again each time that the body resumes."""

    def returned(self) -> None:
        """Hear that a plain function or a coroutine has returned to its caller."""


def decorate(function: F, new_guard: Callable[[], Guard]) -> F:
    """Return a function of the same kind, each call of which runs under a new guard."""
    if not callable(function):
        raise BridgeTypeError(f"{function!r} cannot be decorated. Pass a function.")
    if (kind := _kind(function)) is not None:
        return cast(F, functools.wraps(function)(_WRAPPERS[kind](function, new_guard)))
    # Another decorator, or an object's `__call__`, can hide a generator or a coroutine.
    hidden = _kind(inspect.unwrap(function)) or _kind(type(function).__call__)

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        guard = new_guard()
        with guard:
            result = function(*args, **kwargs)
        if hidden is not None and type(result) is hidden:
            return _WRAPPERS[hidden](lambda: result, lambda: guard)()
        guard.returned()
        return result

    return cast(F, guarded)


def _kind(function: Any) -> type[Any] | None:
    """Return the type of what `function` makes, if calling it runs none of its body."""
    if inspect.isasyncgenfunction(function):
        return types.AsyncGeneratorType
    if inspect.iscoroutinefunction(function):
        return types.CoroutineType
    return types.GeneratorType if inspect.isgeneratorfunction(function) else None


@types.coroutine
def _resumed(body: Any, guard: Guard) -> Generator[Any, Any, Any]:
    """Do what `yield from body` does, with each resumption of `body` under `guard`."""
    # Values pass through a list, so that no local keeps a frame from going back to its pool.
    resume, passing = body.send, [None]
    while True:
        try:
            with guard:
                passing.append(resume(passing.pop()))
        except StopIteration as stop:
            return stop.value
        try:
            passing.append((yield passing.pop()))
            resume = body.send
        except BaseException as error:
            passing.append(cast(Any, error))
            resume = body.throw


def _generator(function: Any, new_guard: Callable[[], Guard]) -> Any:
    def guarded(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        steps = _resumed(function(*args, **kwargs), new_guard())
        del args, kwargs
        return (yield from steps)

    flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
    return types.coroutine(guarded) if flags & inspect.CO_ITERABLE_COROUTINE else guarded


def _coroutine(function: Any, new_guard: Callable[[], Guard]) -> Any:
    async def guarded(*args: Any, **kwargs: Any) -> Any:
        guard = new_guard()
        # A function that is only marked as a coroutine function runs code when it is called.
        with guard:
            body = function(*args, **kwargs)
        del args, kwargs
        result = await _resumed(body if inspect.isgenerator(body) else body.__await__(), guard)
        guard.returned()
        return result

    return guarded


def _async_generator(function: Any, new_guard: Callable[[], Guard]) -> Any:
    async def guarded(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        body, guard = function(*args, **kwargs), new_guard()
        del args, kwargs
        steps, passing = [_first_step(body)], []
        while True:
            try:
                passing.append(await _resumed(steps.pop(), guard))
            except StopAsyncIteration:
                return
            try:
                steps.append(body.asend((yield passing.pop())))
            except BaseException as error:
                steps.append(body.athrow(error))

    return guarded


def _first_step(body: AsyncGenerator[Any, Any]) -> Any:
    """Start `body` unknown to the event loop, which would close it itself, outside the guard."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return body.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


_WRAPPERS: dict[type[Any], Callable[[Any, Callable[[], Guard]], Any]] = {
    types.GeneratorType: _generator,
    types.CoroutineType: _coroutine,
    types.AsyncGeneratorType: _async_generator,
}
