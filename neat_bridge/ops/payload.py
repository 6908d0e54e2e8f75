"""A tensor's elements as plain bytes, with no padding: in a buffer, or as text."""

from __future__ import annotations

import codecs
from typing import Any

from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeValueError
from neat_bridge.memory.host import make_cpu_external_storage, out_of_memory
from neat_bridge.memory.overlap import overlaps
from neat_bridge.memory.owner import as_address, bytes_of, require_writable
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.description import Description
from neat_bridge.metadata.device import CPU
from neat_bridge.metadata.formats import PixelFormat
from neat_bridge.ops.copying import BLOCK, copy_into
from neat_bridge.ops.steps import Step, Work, run
from neat_bridge.ops.transfers import transfer_steps


def required_bytes(desc: Description, fmt: PixelFormat, operation: str) -> int:
    """Return the tight size of a frame that must be in `fmt`."""
    if desc.fmt is not fmt:
        raise BridgeValueError(
            f"{operation} needs {fmt.name}, and this is {desc}. Call to_format({fmt.label!r})."
        )
    return desc.nbytes


def _to_host(source: Placed, operation: str, work: Work) -> Placed:
    desc = source.desc
    if not source.on_host:
        return run(source, transfer_steps(desc, CPU, operation, work))
    return run(source, [Step(ConversionKind.Pack, operation, desc, desc.packed(), work)])


def _over(buffer: Any, desc: Description) -> Placed:
    return Placed(make_cpu_external_storage(buffer, read_only=False), desc)


def copy_bytes(source: Placed, operation: str) -> bytearray:
    """Return the elements, plane after plane, in a new bytearray."""
    made: list[bytearray] = []

    def work(source: Placed, target: Description) -> Placed:
        try:
            made.append(bytearray(target.nbytes))
        except MemoryError:
            raise out_of_memory(target.nbytes) from None
        return copy_into(_over(made[0], target), source)

    _to_host(source, operation, work)
    return made[0]


def copy_bytes_to(source: Placed, buffer: Any, operation: str) -> None:
    """Write the elements, plane after plane, at the start of a buffer."""
    if as_address(buffer) is not None:
        raise BridgeValueError(f"dst is {buffer}. Pass a writable buffer, such as a bytearray.")
    memory = require_writable(bytes_of(buffer, source.desc.nbytes), "dst")
    result = _over(memory, source.desc.packed()._replace(device=CPU))
    if overlaps(result, source):
        raise BridgeValueError("dst overlaps the tensor. Pass separate memory.")
    _to_host(source, operation, lambda source, _: copy_into(result, source))


def _not_utf8(error: UnicodeDecodeError) -> BridgeValueError:
    return BridgeValueError(
        f"The tensor is labelled as text, but is not UTF-8 ({error.reason}). "
        "Label it as a byte stream, or re-encode it."
    )


def to_text(source: Placed) -> str:
    """Decode a text tensor."""
    if not source.desc.semantic.text:
        raise BridgeValueError(
            f"{source.desc} is not labelled as text. Make one with from_text(), or "
            "relabel(semantic=nb.Semantic(text=nb.TextSpec()))."
        )
    try:
        return copy_bytes(source, "to_text").decode()
    except UnicodeDecodeError as error:
        raise _not_utf8(error) from None


def check_text(source: Placed) -> None:
    """Raise if host memory that is labelled as text is not UTF-8."""
    if not (source.desc.semantic.text and source.on_host):
        return
    decoder, data = codecs.getincrementaldecoder("utf-8")(), source.array()
    try:
        for start in range(0, data.size, BLOCK):
            decoder.decode(data[start : start + BLOCK].tobytes())
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        raise _not_utf8(error) from None
