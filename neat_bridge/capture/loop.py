"""`Capture`: the frames of one source, in a `for` loop."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from neat_bridge._shortages import naming_shortages
from neat_bridge.capture import nvdec
from neat_bridge.capture.av_reader import AvReader
from neat_bridge.capture.opencv_reader import OpenCvReader
from neat_bridge.capture.prefetcher import Prefetcher
from neat_bridge.capture.reader import Reader
from neat_bridge.capture.source import Kind, parse_source
from neat_bridge.errors import BridgeValueError
from neat_bridge.metadata.device import Device
from neat_bridge.metadata.parsing import as_finite, as_int
from neat_bridge.preprocess.threads import default_threads
from neat_bridge.tensor import Tensor

if TYPE_CHECKING:
    from typing_extensions import Self

Backend = Literal["opencv", "av"]
# FFmpeg's decoders gain nothing from more, and some refuse more.
_MOST_THREADS = 16
_SPARE_THREADS = 2


class Capture:
    """The frames of a file, a camera or a stream, as upright `Tensor`s.

    Each frame has an `index`, and a `timestamp` in seconds from the start. Keep frames for as long
    as you like: memory is used again only when no tensor, array or slice refers to it.

    The end of a file ends the loop. A source that fails or stalls raises `SourceError`, after the
    frames that came before. The source is closed at the end of a `with` block; without one, when
    a `for` loop over it is left.

    Args:
        source: A path, a URL, a camera's index, or an open `cv2.VideoCapture`, which is left open.
        backend: "opencv" gives writable BGR frames. "av" gives the decoder's own planes, read-only
            and usually YUV, which `Preprocess` takes with no RGB frame in between.
        prefetch: How many frames a thread reads ahead; with 0 there is no thread. The thread
            inherits the trace and policy in force when the block or the loop is entered.
        latest: Give the newest frame each time and drop those before it, so that a slow consumer
            does not fall behind a live source.
        timeout: Seconds to wait for a stream to open or to give a frame; None waits for ever.
        threads: The decoder's threads. By default the cores available, and two more for a file;
            1 in a DataLoader worker.
        device: "cuda" decodes with NVDEC, and leaves the planes on that GPU. What NVDEC cannot
            take is decoded on the CPU and uploaded, with a warning. It needs `backend="av"`.

    Raises:
        SourceError: The source cannot be opened, or there is no file descriptor left for it.
            Messages name it with any password hidden.
        DeviceError: torch does not see the GPU that `device` names.
    """

    # Whether frames that NVDEC cannot decode are moved to the GPU all the same.
    _uploads = True

    def __init__(
        self,
        source: Any,
        backend: Backend = "opencv",
        prefetch: int = 2,
        latest: bool = False,
        *,
        timeout: float | None = 10.0,
        threads: int | None = None,
        device: Any = None,
    ) -> None:
        self._backend = parse_backend(backend)
        self._prefetch, self._latest = as_int(prefetch, "prefetch", 0), bool(latest)
        if self._latest and not self._prefetch:
            raise BridgeValueError(
                "latest=True needs a thread, but prefetch is 0. Pass at least 1."
            )
        if timeout is not None and (timeout := as_finite(timeout, "timeout")) <= 0:
            raise BridgeValueError(f"timeout is {timeout:g}. Pass seconds above 0, or None.")
        threads = None if threads is None else as_int(threads, "threads", 1)
        if (on_gpu := nvdec.wants_gpu(device)) and self._backend != "av":
            raise BridgeValueError(
                f"device={device!r} needs backend='av': OpenCV's reader decodes on the CPU."
            )
        with naming_shortages("Opening a Capture"):
            gpu = nvdec.require_gpu(device) if on_gpu else None
            self._reader = self._open(source, timeout, threads, gpu)
        self._feed: Reader | Prefetcher = self._reader
        self._process = os.getpid()
        self._closer = weakref.finalize(self, _close, self._feed, self._process)
        self._entered = self._ended = False

    def _open(
        self, given: Any, timeout: float | None, threads: int | None, gpu: Device | None
    ) -> Reader:
        source = parse_source(given)
        threads = min(threads or decoder_threads(source.kind), _MOST_THREADS)
        if self._backend == "opencv":
            return OpenCvReader(source, timeout, threads)
        if source.kind is Kind.Opened:
            raise BridgeValueError(
                "The 'av' back end cannot read a cv2.VideoCapture. Pass its path or URL instead."
            )
        prompt = self._latest or source.kind is Kind.Camera
        return AvReader(source, timeout, threads, prompt, gpu, self._uploads)

    @property
    def name(self) -> str:
        """The path or URL with any password hidden, or a word for the camera."""
        return self._reader.source.name

    @property
    def fps(self) -> float | None:
        """The frame rate that the source states, or None."""
        return self._reader.fps

    @property
    def frame_count(self) -> int | None:
        """The number of frames that the source states, or None. Some containers only estimate."""
        return self._reader.frame_count

    @property
    def dropped(self) -> int:
        """How many frames `latest=True` has dropped so far."""
        return self._feed.dropped

    @property
    def closed(self) -> bool:
        """Whether the capture has been closed, has ended or has failed."""
        return not self._closer.alive

    def close(self) -> None:
        """Stop the thread and let go of the source. Frames stay valid, and a loop over it ends.

        A read that is under way is waited for: on a stalled stream, until it times out.
        """
        self._closer()

    def __enter__(self) -> Self:
        self._require_open()
        self._start()
        self._entered = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Tensor]:
        if not self._ended:
            self._require_open()
        return self if self._entered else self._closing_loop()

    def __next__(self) -> Tensor:
        if self.closed:
            raise StopIteration
        self._start()
        try:
            frame = self._feed.read()
        except BaseException:
            self.close()
            raise
        if frame is None:
            self._ended = True
            self.close()
            raise StopIteration
        return Tensor._of(frame)

    def __repr__(self) -> str:
        return f"<Capture of {self.name}, {self._backend}{', closed' * self.closed}>"

    def __reduce__(self) -> str:
        raise _other_process()

    def _closing_loop(self) -> Iterator[Tensor]:
        try:
            yield from iter(self.__next__, None)
        finally:
            self.close()

    def _start(self) -> None:
        if os.getpid() != self._process:
            raise _other_process()
        if self._prefetch and self._feed is self._reader:
            with naming_shortages(self._reader.source.reading):
                self._feed = Prefetcher(self._reader, self._prefetch, self._latest)
            self._closer.detach()
            self._closer = weakref.finalize(self, _close, self._feed, self._process)

    def _require_open(self) -> None:
        if self.closed:
            raise BridgeValueError(
                f"{self!r} has no more frames. Open a new one; to leave a loop and go on later, "
                "loop inside `with nb.Capture(...) as frames`."
            )


def parse_backend(value: Any) -> Backend:
    """Return the name of a back end."""
    if not isinstance(value, str) or value not in ("opencv", "av"):
        raise BridgeValueError(f"backend is {value!r}. Use 'opencv' or 'av'.")
    return "av" if value == "av" else "opencv"


def decoder_threads(kind: Kind) -> int:
    """Return how many threads decode by default.

    Spare ones work while the others wait for a reference frame. But each holds a frame back, which
    would delay a live source.
    """
    cores = default_threads()
    return cores + _SPARE_THREADS if cores > 1 and kind is Kind.File else cores


def _close(feed: Reader | Prefetcher, process: int) -> None:
    # A forked child has the locks and none of the threads that would release them.
    if os.getpid() == process:
        feed.close()


def _other_process() -> BridgeValueError:
    return BridgeValueError(
        "A Capture cannot be copied, or used in another process. Open it in the process that "
        "reads it, as VideoDataset does."
    )
