"""Tell a file that was cut short from one that has ended. FFmpeg reports both as the end.

Counting frames would not do: a stated count includes the frames that an edit list hides, or is an
estimate. But MP4, Matroska and AVI each state their own length in bytes.
"""

from __future__ import annotations

import os
import struct
from typing import BinaryIO

from neat_bridge._shortages import shortage

_EBML, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def missing_bytes(path: str) -> int:
    """Return how many bytes short of its stated length a file is; 0 if it states none."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            return max(0, _stated_length(file, size) - size)
    except (OSError, IndexError, struct.error) as error:
        if (ours := shortage(error, f"Checking that {path} is whole")) is not None:
            raise ours from None
        return 0


def _stated_length(file: BinaryIO, size: int) -> int:
    head = file.read(12)
    if head[4:8] in (b"ftyp", b"moov", b"wide"):
        return _mp4_length(file, size)
    if head[:4] == _EBML:
        file.seek(4)
        file.seek(_ebml_size(file), os.SEEK_CUR)
        length = _ebml_size(file) if file.read(4) == _SEGMENT else 0
        return file.tell() + length
    if head[:4] == b"RIFF" and head[8:] == b"AVI ":
        return _avi_length(file, head)
    return 0


def _avi_length(file: BinaryIO, head: bytes) -> int:
    """Past a gigabyte, the file goes on in further RIFF chunks, each at an even offset."""
    start = end = 0
    while head[:4] == b"RIFF" and head[8:] in (b"AVI ", b"AVIX"):
        length = int.from_bytes(head[4:8], "little")
        if length == 0xFFFFFFFF:
            return 0
        end = start + 8 + length
        start = file.seek(end + end % 2)
        head = file.read(12)
    return end


def _mp4_length(file: BinaryIO, size: int) -> int:
    end, kind = 0, b""
    while end + 8 <= size:
        file.seek(end)
        length, kind = struct.unpack(">I4s", file.read(8))
        if length == 1:
            (length,) = struct.unpack(">Q", file.read(8))
        if length < 8:
            return 0  # "To the end of the file."
        end += length
    # Some cameras append data of their own, which is no box.
    return end if kind in (b"mdat", b"moof", b"moov") else 0


def _ebml_size(file: BinaryIO) -> int:
    """Read a size: its leading zero bits count its bytes, and all ones mean "unknown", here 0."""
    first = file.read(1)
    count = 9 - first[0].bit_length()
    unknown = (1 << 7 * count) - 1
    (rest,) = struct.unpack(f"{count - 1}s", file.read(count - 1))
    value = int.from_bytes(first + rest, "big") & unknown
    return 0 if value == unknown else value
