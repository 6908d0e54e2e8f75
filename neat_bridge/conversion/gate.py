"""The one gate: it applies the policy, times the work and writes the trace.

`source` and `target` are descriptions, or a few words for the outside library's side of an import
or an export. The target of a copy is always a description, since it gives the size.
"""

from __future__ import annotations

import math
import threading
import time
from contextlib import AbstractContextManager
from typing import Any, NoReturn

from neat_bridge.conversion import forking
from neat_bridge.conversion.kinds import (
    ConversionKind,
    ConversionPolicy,
    ConversionTrace,
    conversion_allowed,
)
from neat_bridge.conversion.location import caller_location
from neat_bridge.conversion.report import format_bytes
from neat_bridge.conversion.scopes import DEFAULT_SCOPE, SCOPE, Scope
from neat_bridge.errors import ConversionError, CopyRequiredError
from neat_bridge.metadata import limits
from neat_bridge.metadata.description import Description

Side = Description | str


def convert(
    kind: ConversionKind, operation: str, source: Side, target: Side
) -> AbstractContextManager[None]:
    """Approve a conversion, and return the context in which to run it.

    Call this before anything is allocated or touched. Work that raises leaves no entry.
    """
    scope = SCOPE.get()
    # Outside every block only the limit on size can refuse, and a dense result's size is plain.
    if kind.copies and (
        scope is not DEFAULT_SCOPE
        or isinstance(target, str)
        or target.planes
        or math.prod(target.shape) * target.dtype.itemsize > limits.current.max_output_bytes
    ):
        approve(kind, operation, source, target)
    work: AbstractContextManager[None] = _UNRECORDED
    if scope.collectors and scope.policy is not ConversionPolicy.AllowSilent:
        work = _Recorded(scope, (kind, operation, source, target))
    if kind.copies and forking.forking_thread is not None and forking.may_have_lost_threads():
        return forking.on_one_thread(work)
    return work


def pass_view(operation: str, source: Side, target: Side) -> None:
    """Take through the gate a View that has no work to time. No policy refuses one.

    It records what `convert` would, and spares each hand-off the cost of a `with` block.
    """
    if SCOPE.get().collectors:
        with convert(ConversionKind.View, operation, source, target):
            pass


def approve(
    kind: ConversionKind, operation: str, source: Side, target: Side, copy: bool | None = None
) -> None:
    """Raise if the limits, the policy or the caller's `copy=False` forbid this conversion."""
    size = _size(kind, target)
    limits.check_limit("max_output_bytes", size, "The result's size in bytes")
    scope = SCOPE.get()
    if not kind.copies or (scope is DEFAULT_SCOPE and copy is not False):
        return
    request = (kind, operation, source, target)
    if copy is False:
        refuse_copy(*request, "copy=False was given", "Pass copy=None to permit the copy.")
    if not conversion_allowed(scope.policy, kind) and kind not in scope.allow:
        remedy = (
            f'{_WAY_ROUND[kind]}, or permit it with nb.policy("strict", allow=["{kind.label}"]).'
        )
        _refuse(ConversionError, scope, request, "the policy is Strict", remedy)
    if scope.max_bytes is not None and size > scope.max_bytes:
        remedy = "Crop or shrink the tensor first, or raise max_bytes."
        _refuse(ConversionError, scope, request, f"max_bytes is {scope.max_bytes:,}", remedy)


def refuse_copy(
    kind: ConversionKind, operation: str, source: Side, target: Side, reason: str, remedy: str
) -> NoReturn:
    """Refuse, whatever the policy, a copy that the call itself has ruled out."""
    _refuse(CopyRequiredError, SCOPE.get(), (kind, operation, source, target), reason, remedy)


_Request = tuple[ConversionKind, str, Side, Side]
_WAY_ROUND = {
    ConversionKind.Pack: "Keep working on the view",
    ConversionKind.Convert: "Keep the present form",
    ConversionKind.Transfer: "Leave the memory where it is",
}


def _size(kind: ConversionKind, target: Side) -> int:
    return target.nbytes if kind.copies and isinstance(target, Description) else 0


def _entry(scope: Scope, request: _Request, start_ns: int, end_ns: int) -> ConversionTrace:
    kind, operation, source, target = request
    return ConversionTrace(
        stage="/".join((*scope.stages, operation)),
        kind=kind,
        src_desc=str(source),
        dst_desc=str(target),
        bytes_copied=_size(kind, target),
        elapsed_us=(end_ns - start_ns) // 1000,
        policy=scope.policy,
        location=caller_location(),
        start_us=start_ns // 1000,
        thread=threading.get_native_id(),
    )


def _refuse(
    error: type[ConversionError], scope: Scope, request: _Request, reason: str, remedy: str
) -> NoReturn:
    now = time.perf_counter_ns()
    entry = _entry(scope, request, now, now)
    if scope.policy is not ConversionPolicy.AllowSilent:
        for collector in scope.collectors:
            collector.add_refused(entry)
    raise error(
        f"{request[1]}() would copy {format_bytes(entry.bytes_copied)} ({entry.kind.name}), "
        f"and {reason}.\n  from {entry.src_desc}\n  to   {entry.dst_desc}\n{remedy}",
        entry,
    )


class _Unrecorded:
    """`nullcontext` without its two Python calls: `"".format` takes anything, and returns ""."""

    __enter__ = __exit__ = "".format


_UNRECORDED: Any = _Unrecorded()


class _Recorded:
    def __init__(self, scope: Scope, request: _Request) -> None:
        self._scope = scope
        self._request = request

    def __enter__(self) -> None:
        self._start_ns = time.perf_counter_ns()

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        if error_type is None:
            entry = _entry(self._scope, self._request, self._start_ns, time.perf_counter_ns())
            for collector in self._scope.collectors:
                collector.add(entry)
