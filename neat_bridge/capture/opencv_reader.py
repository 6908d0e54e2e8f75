"""The OpenCV back end: BGR frames, decoded into pooled buffers."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Iterator
from typing import Any

from neat_bridge._lazy import cv2
from neat_bridge._shortages import shortage
from neat_bridge.capture.pool import BufferPool
from neat_bridge.capture.reader import Reader, positive
from neat_bridge.capture.source import Kind, Source, hide_password, is_utf8
from neat_bridge.memory.owner import Array
from neat_bridge.memory.placed import Placed
from neat_bridge.ops import imports

# The queue of prefetched frames is on loan, so a steady loop needs few more than these.
_SPARES = 4
# How many further reads may show that a failed one was damage, and not the end.
_PROBES = 32
# A stream's stated length can be an estimate, so only a clear shortfall counts as a break.
_MOST_OF_IT = 0.9
_MOST_PACKETS = 1 << 30
_QUIET = "-8"
_LONGEST_MS = (1 << 31) - 1
_CAMERA_BACKENDS = ("V4L2", "MSMF", "DSHOW", "AVFOUNDATION")
# From this release on, OpenCV follows a change of size.
_FOLLOWS_SIZE = (4, 13)
# The containers that state one size for the whole video.
_FIXED_SIZE = (".mp4", ".m4v", ".mov", ".avi", ".gif", ".y4m")


class OpenCvReader(Reader):
    """Reads through a `cv2.VideoCapture`. One that the caller opened is left open."""

    _warned_of_size = False

    def __init__(self, source: Source, timeout: float | None, threads: int) -> None:
        super().__init__(source, timeout)
        # OpenCV fails a read after 4,096 packets of sound in a row, about 90 s, as if the file were
        # damaged. This variable is its only setting for that, and it reads it once in a process.
        os.environ.setdefault("OPENCV_FFMPEG_READ_ATTEMPTS", str(_MOST_PACKETS))
        self._pool = BufferPool(_SPARES)
        self._owned = source.kind is not Kind.Opened
        self._stalled = False
        self._video = video = self._timed(self._open, threads) if self._owned else source.target
        if not video.isOpened():
            if self._stalled:
                raise source.stalled(timeout)
            if self._owned:
                raise source.unopened()
            raise source.error("is not open", "Check isOpened(), or pass Capture the source itself")
        self.fps = positive(video.get(cv2.CAP_PROP_FPS))
        self.frame_count = int(positive(video.get(cv2.CAP_PROP_FRAME_COUNT)) or 0) or None
        if not self._owned and self.frame_count:
            self._index = int(positive(video.get(cv2.CAP_PROP_POS_FRAMES)) or 0)
        elif not self._owned and video.getBackendName() in _CAMERA_BACKENDS:
            self.source = source._replace(kind=Kind.Camera)
        self._warn_of_size()

    def _warn_of_size(self) -> None:
        release = tuple(map(int, cv2.__version__.split(".")[:2]))
        if release >= _FOLLOWS_SIZE or OpenCvReader._warned_of_size:
            return
        if self._owned:
            fixed = str(self.source.target).lower().endswith(_FIXED_SIZE)
        else:
            fixed = bool(self.frame_count)
        if not fixed and self._video.getBackendName() == "FFMPEG":
            OpenCvReader._warned_of_size = True
            warnings.warn(
                f"{self.source.name} is of a kind that can change size, after which OpenCV "
                f"{cv2.__version__} repeats the last frame with no error. Use backend='av', or "
                "OpenCV 4.13 or later.",
                RuntimeWarning,
                stacklevel=5,
            )

    def _open(self, threads: int) -> Any:
        if self.source.kind is Kind.Camera:
            return cv2.VideoCapture(self.source.target)
        if hide_password(self.source.target) != self.source.target:
            # FFmpeg's own messages spell out the URLs of a playlist's parts, login included.
            os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", _QUIET)
        # 0 is OpenCV's "never". Only FFmpeg is tried: the others print the URL as they fail.
        wait = min(math.ceil(1000 * (self.timeout or 0)), _LONGEST_MS)
        settings = [cv2.CAP_PROP_N_THREADS, threads]
        settings += [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, wait, cv2.CAP_PROP_READ_TIMEOUT_MSEC, wait]
        if is_utf8(self.source.target):
            video = cv2.VideoCapture(self.source.target, cv2.CAP_FFMPEG, settings)
        else:
            # OpenCV crashes on such a name, so it gets another name for the same file.
            try:
                with open(self.source.target, "rb") as file:
                    video = cv2.VideoCapture(f"/dev/fd/{file.fileno()}", cv2.CAP_FFMPEG, settings)
            except OSError as error:
                raise self.source.unopened(error.strerror or "") from None
        # On by default in some releases and off in others.
        video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        return video

    def _timed(self, call: Any, argument: Any) -> Any:
        """Call OpenCV, which shows that it timed out only by how long it took."""
        start = time.monotonic()
        try:
            result = call(argument)
        except cv2.error as error:
            failure = shortage(error, self.source.reading)
            raise failure or self._failed(f"OpenCV: {error.err}") from None
        self._stalled |= self.timeout is not None and time.monotonic() - start >= self.timeout
        return result

    def _decode(self) -> Iterator[Placed]:
        video, camera = self._video, self.source.kind is Kind.Camera
        sides = (video.get(cv2.CAP_PROP_FRAME_HEIGHT), video.get(cv2.CAP_PROP_FRAME_WIDTH))
        shape: tuple[int, ...] = (*(max(1, int(side)) for side in sides), 3)
        began = None
        while (pixels := self._read(shape)) is not None:
            shape, now = pixels.shape, time.monotonic()
            began = began or now
            seconds = now - began if camera else video.get(cv2.CAP_PROP_POS_MSEC) / 1000
            frame = imports.from_cv_mat(pixels, None, "auto", None, "Capture")
            yield frame.viewed(frame.desc._replace(timestamp=seconds))

    def _read(self, shape: tuple[int, ...]) -> Array | None:
        # A live source loses packets, and mends at the next key frame.
        live = not self.frame_count and self.source.kind in (Kind.Stream, Kind.Opened)
        for _ in range(_PROBES if live else 1):
            # Where the buffer does not fit, OpenCV leaves it alone and returns an array of its own.
            ok, pixels = self._timed(self._video.read, self._pool.take(shape))
            if ok or self._stalled:
                break
        return pixels if ok else None

    def _check_end(self) -> None:
        """OpenCV gives the same answer at the end as on a failure, so look for other signs."""
        if self._stalled:
            raise self.source.stalled(self.timeout)
        if not self._video.isOpened():
            raise self._failed("it was released")
        count = self.frame_count or 0
        short = self._index < count
        if (short or self.source.kind is Kind.File) and self._goes_on():
            raise self._failed("a frame is damaged")
        early = (self._time or 0) * (self.fps or 0) + 1 < _MOST_OF_IT * count
        if self.source.kind is Kind.Stream and self._index + 1 < _MOST_OF_IT * count and early:
            raise self.source.error(
                f"failed after {self._index:,} frames (it states {count:,})",
                "If it is whole, and its sound is longer or it is trimmed, use backend='av'",
            )
        super()._check_end()

    def _goes_on(self) -> bool:
        tries = _PROBES if self.source.kind is Kind.File else 2
        return any(self._video.grab() for _ in range(tries))

    def _release(self) -> None:
        self._pool.close()
        if self._owned:
            self._video.release()
