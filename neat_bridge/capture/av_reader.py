"""The PyAV back end: the decoder's own planes, read-only."""

from __future__ import annotations

import contextlib
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any

from neat_bridge._lazy import require
from neat_bridge._shortages import shortage
from neat_bridge.capture import nvdec
from neat_bridge.capture.reader import Reader, positive
from neat_bridge.capture.source import Kind, Source
from neat_bridge.capture.upright import Turn
from neat_bridge.conversion.gate import convert
from neat_bridge.conversion.kinds import ConversionKind
from neat_bridge.errors import BridgeError, BridgeValueError, ExchangeError
from neat_bridge.interop import pyav
from neat_bridge.memory import streams
from neat_bridge.memory.placed import Placed
from neat_bridge.metadata.device import Device
from neat_bridge.metadata.labels import describe
from neat_bridge.ops import casts, imports
from neat_bridge.ops.steps import run
from neat_bridge.ops.transfers import transfer_steps


class AvReader(Reader):
    """Reads the main video stream of whatever FFmpeg opens."""

    def __init__(
        self,
        source: Source,
        timeout: float | None,
        threads: int,
        prompt: bool,
        gpu: Device | None = None,
        uploads: bool = True,
    ) -> None:
        """Open the source.

        With `prompt`, the decoder holds no frames back for its threads to work on. With `gpu`,
        NVDEC decodes there if it can; `uploads` says whether to move other frames there.
        """
        super().__init__(source, timeout)
        self._av, self._threads = require("av"), threads
        self._gpu, self._uploads = gpu, uploads
        self._why_no_nvdec: str | None = None
        self._warned = False
        self._container = self._open() if gpu is None else self._open_on(gpu)
        self._stream = stream = self._container.streams.best("video")
        if stream is None or stream.codec_context is None:
            self._release()
            raise source.unopened("it has no video that FFmpeg can decode")
        decoder = stream.codec_context
        # Each frame thread would take one of NVDEC's 32 surfaces, and gain nothing.
        prompt = prompt or decoder.is_hwaccel
        decoder.thread_type, decoder.thread_count = "SLICE" if prompt else "AUTO", threads
        self._is_png = decoder.name in ("png", "apng")
        self.fps = positive(stream.average_rate or stream.guessed_rate)
        self.frame_count = self._count()
        self._start = float((stream.start_time or 0) * (stream.time_base or 0))

    def _open_on(self, gpu: Device) -> Any:
        try:
            with nvdec.accelerator(gpu) as settings:
                return self._open(hwaccel=settings)
        except nvdec.Unavailable as reason:
            self._why_no_nvdec = str(reason)
        return self._open()

    def _open(self, **options: Any) -> Any:
        target, device = self.source.target, None
        if self.source.kind is Kind.Camera:
            if sys.platform != "linux":
                raise BridgeValueError(
                    "The 'av' back end opens a camera by index on Linux only. Use 'opencv'."
                )
            target, device = f"/dev/video{target}", "v4l2"
        try:
            return pyav.open_container(target, format=device, timeout=self.timeout, **options)
        except self._av.ExitError:
            failure: BridgeError = self.source.stalled(self.timeout)
        except self._av.FFmpegError as error:
            failure = shortage(error, self.source.opening) or self.source.unopened(error.strerror)
        # Out here, so that PyAV's error, which spells the password out, is not chained to it.
        raise failure

    def _count(self) -> int | None:
        stream, container = self._stream, self._container
        if stream.frames:
            return int(stream.frames)
        if stream.duration and stream.time_base:
            seconds = float(stream.duration * stream.time_base)
        else:
            seconds = (container.duration or 0) / self._av.time_base
        return round(positive(seconds * (self.fps or 0)) or 0) or None

    def _decode(self) -> Iterator[Placed]:
        waiting_since = time.monotonic()
        try:
            for frames in self._decoded_packets():
                for frame in frames:
                    yield self._wrap(frame)
                    waiting_since = time.monotonic()
                # A stream can go on sending sound, or rubbish, and no picture.
                if self.timeout is not None and time.monotonic() - waiting_since > self.timeout:
                    yield from map(self._wrap, self._held_frames())
                    raise self.source.stalled(self.timeout)
            return
        except self._av.ExitError:
            failure: BridgeError = self.source.stalled(self.timeout)
        except self._av.FFmpegError as error:
            failure = shortage(error, self.source.reading) or self._failed(error.strerror)
        raise failure

    def _decoded_packets(self) -> Iterator[list[Any]]:
        packets = self._container.demux()
        while True:
            try:
                packet = next(packets, None)
            except self._av.FFmpegError:
                yield self._held_frames()
                raise
            if packet is None:
                return
            try:
                yield packet.decode() if packet.stream.index == self._stream.index else []
            except self._av.InvalidDataError:
                # A live source loses packets, and mends at the next key frame.
                if self.frame_count or self.source.kind is Kind.File:
                    raise
                yield []

    def _held_frames(self) -> list[Any]:
        """Drain the decoder of the frames that arrived whole before a failure."""
        try:
            return list(self._stream.decode(None))
        except self._av.FFmpegError:
            return []

    def _wrap(self, frame: Any) -> Placed:
        if self._is_png:
            frame = pyav.without_icc_profile(frame)
        turn = Turn.of_frame(frame)
        try:
            wrapped = pyav.wrap(frame, shared=False)
        except ExchangeError:
            wrapped = _through_swscale(frame, self._threads)
        if not turn.keeps_format(wrapped.desc):
            wrapped = casts.to_format(wrapped, "rgb")
        seconds = None if frame.time is None else frame.time - self._start
        desc = turn.apply(wrapped.desc) if any(turn) else wrapped.desc
        upright = wrapped.viewed(desc._replace(timestamp=seconds))
        upright = imports.adopt(upright, "Capture", "av.VideoFrame")
        if self._gpu is None or not upright.on_host:
            return upright
        self._warn_of_cpu(frame)
        if not self._uploads:
            return upright
        return run(upright, transfer_steps(upright.desc, self._gpu, "Capture", non_blocking=True))

    def _warn_of_cpu(self, frame: Any) -> None:
        if self._warned:
            return
        self._warned = True
        form = f"{frame.width}x{frame.height} {self._stream.codec_context.name}"
        if pyav.is_on_gpu(frame):
            problem = f"is converted on the CPU (NVDEC's pixel format for its {form} is not ours)"
        else:
            reason = self._why_no_nvdec or f"NVDEC does not take {form} in {frame.format.name}"
            problem = f"is decoded on the CPU ({reason})"
        remedy = (
            ", and each frame is uploaded. Leave out device= and give it to Preprocess, which can "
            "resize a frame before the upload"
        )
        message = f"{self.source.name} {problem}{remedy * self._uploads}."
        warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _release(self) -> None:
        # PyAV 17 frees a decoder with the GIL held, and its threads need the GIL to log, as they do
        # once torchvision 0.23 is imported. This waits for them without it.
        if self._stream is not None and self._stream.codec_context is not None:
            self._stream.codec_context.flush_buffers()
        # The decoder's threads end with the last reference to its stream.
        self._stream = None
        with contextlib.suppress(self._av.FFmpegError):
            self._container.close()
        if self._gpu is not None:
            streams.release_finished()


def _through_swscale(frame: Any, threads: int) -> Placed:
    """Convert a format that has no name here, such as a palette or 4:1:1, to RGB."""
    target = describe("uint8", (frame.height, frame.width, 3), layout="hwc", fmt="rgb")
    with convert(ConversionKind.Convert, "Capture", f"av.VideoFrame {frame.format.name}", target):
        return pyav.wrap(frame.reformat(format="rgb24", threads=threads), shared=False)
