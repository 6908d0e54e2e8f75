"""The function mode through which torch's calls pass. Import this only once torch is imported.

A function mode sees the calls that Python makes, alike in every grad mode. A dispatch mode would
also see the copies inside matmul, attention and the backward pass, which are a model's arithmetic.
"""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from neat_bridge._lazy import private
from neat_bridge.auditing.patching import patch
from neat_bridge.auditing.torch_hook import WATCHED, examine
from neat_bridge.auditing.watch import open_watches, record

_is_tracing = private("torch._C:_is_tracing") or bool
_without_overrides = private("torch._C:DisableTorchFunction") or nullcontext
# `with mode:` would not do, since it takes off whichever mode is on top.
_stack = private("torch.overrides:_get_current_function_mode_stack")
_push = private("torch._C:_push_on_torch_function_stack")
_pop = private("torch._C:_pop_torch_function_stack")
_HAS_STACK = None not in (_stack, _push, _pop)


class _Mode(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        # A tracer would record the questions that follow as part of the user's graph.
        if name not in WATCHED or is_compiling() or _is_tracing() or not open_watches():
            return func(*args, **kwargs)
        if name == "share_memory_" and args[0].is_shared():
            return func(*args, **kwargs)
        start_ns = time.perf_counter_ns()
        result = func(*args, **kwargs)
        # Neither a subclass nor another mode should see these questions.
        with _without_overrides():
            copy = examine(name, args, kwargs, result)
        if copy is not None:
            record(copy, start_ns)
        return result


def _never_compile(function: Callable[..., Any]) -> None:
    set_strategy = private("torch._C._dynamo.eval_frame:set_code_exec_strategy")
    strategy = private("torch._C._dynamo.eval_frame:_FrameExecStrategy")
    skip = private("torch._C._dynamo.eval_frame:_FrameAction.SKIP")
    if None not in (set_strategy, strategy, skip):
        with suppress(TypeError):
            set_strategy(function.__code__, strategy(skip, skip))


# Otherwise torch.compile compiles the mode itself, for each call that a graph break leaves out.
_never_compile(_Mode.__torch_function__)


def enter() -> None:
    """Watch this thread, if it is not watched yet."""
    if not _HAS_STACK:
        warnings.warn(
            f"This audit cannot see torch's copies: torch {torch.__version__} has changed how "
            "function modes are entered. Upgrade neat_bridge, or audit with an earlier torch.",
            RuntimeWarning,
            stacklevel=1,
        )
    elif not any(isinstance(mode, _Mode) for mode in _stack()):
        _push(_Mode())


def leave() -> None:
    """Take the mode off this thread's stack, even from under one that was entered later."""
    modes = [_pop() for _ in _stack()] if _HAS_STACK else []
    for mode in reversed(modes):
        if not isinstance(mode, _Mode):
            _push(mode)


def spare_attention(undo: ExitStack) -> None:
    """Run torch's attention layers outside the mode, in evaluation, until `undo` closes.

    Under any mode they leave their fused path, and an encoder no longer zeroes padded positions.
    """
    nn = torch.nn
    for layer in (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder):
        patch(undo, layer, "__call__", _unwatched_call(layer))


def _unwatched_call(layer: Any) -> Callable[..., Any]:
    def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = super(layer, module).__call__
        if is_compiling() or module.training or type(module).forward is not layer.forward:
            return run(*args, **kwargs)
        if not _HAS_STACK or [type(mode) for mode in _stack()] != [_Mode]:
            return run(*args, **kwargs)
        try:
            leave()
            return run(*args, **kwargs)
        finally:
            enter()

    return call
