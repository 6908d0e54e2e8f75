"""The vocabulary: five kinds, three policies, a cost and a trace entry."""

from __future__ import annotations

from dataclasses import dataclass

from neat_bridge.metadata.parsing import Named, as_int, settle


class ConversionKind(Named):
    """A class of change. Reinterpret and View share memory; the other three write new bytes.

    Attributes:
        copies: Whether this kind writes new bytes.
    """

    copies: bool

    Reinterpret = 0
    View = 1
    Pack = 2
    Convert = 3
    Transfer = 4

    def __init__(self, value: int) -> None:
        self.copies = value >= 2


class ConversionPolicy(Named):
    """What the gate does: refuse copies, record everything, or record nothing."""

    Strict = 0
    AllowWithTrace = 1
    AllowSilent = 2


@dataclass(frozen=True, slots=True)
class ConversionCost:
    """Bytes written, and a class of work: 0 moves bytes, 1 computes, 2 crosses to other memory."""

    bytes_copied: int = 0
    compute_class: int = 0


@dataclass(frozen=True, slots=True)
class ConversionTrace:
    """One conversion. It holds text and numbers, never a tensor.

    Attributes:
        stage: The operation's name, after the labels of any enclosing stages, joined by "/".
        kind: Its class.
        src_desc: What it read.
        dst_desc: What it made.
        bytes_copied: Bytes written; 0 for a View or a Reinterpret.
        elapsed_us: Wall time in microseconds. Work queued on a GPU is not waited for.
        policy: The policy in force.
        location: The caller's line, as "file:line".
        start_us: When it began, in microseconds on the clock of `time.perf_counter`.
        thread: The native id of the thread that ran it.
    """

    stage: str = ""
    kind: ConversionKind = ConversionKind.Reinterpret
    src_desc: str = ""
    dst_desc: str = ""
    bytes_copied: int = 0
    elapsed_us: int = 0
    policy: ConversionPolicy = ConversionPolicy.Strict
    location: str = ""
    start_us: int = 0
    thread: int = 0

    def __post_init__(self) -> None:
        settle(self, kind=ConversionKind.parse(self.kind))
        settle(self, policy=ConversionPolicy.parse(self.policy))
        for name in ("bytes_copied", "elapsed_us", "start_us", "thread"):
            settle(self, **{name: as_int(getattr(self, name), name, 0)})


_COMPUTE_CLASS = {ConversionKind.Convert: 1, ConversionKind.Transfer: 2}


def estimate_conversion_cost(kind: ConversionKind | str, bytes_copied: int) -> ConversionCost:
    """Return the cost of a conversion of this kind whose result has `bytes_copied` bytes."""
    kind, size = ConversionKind.parse(kind), as_int(bytes_copied, "bytes_copied", 0)
    return ConversionCost(size if kind.copies else 0, _COMPUTE_CLASS.get(kind, 0))


def conversion_allowed(policy: ConversionPolicy | str, kind: ConversionKind | str) -> bool:
    """Tell whether a policy, with no exceptions added, passes this kind."""
    strict = ConversionPolicy.parse(policy) is ConversionPolicy.Strict
    return not (ConversionKind.parse(kind).copies and strict)
