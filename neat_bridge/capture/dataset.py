"""The frames of many videos, shared out among DataLoader workers and distributed ranks.

This module imports torch, so the package imports it only when `VideoDataset` is first named.
"""

from __future__ import annotations

import contextlib
import os
import random
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from multiprocessing.context import get_spawning_popen
from typing import Any, Literal

import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from neat_bridge._shortages import OutOfDescriptorsError, naming_shortages
from neat_bridge.capture.loop import Backend, Capture, parse_backend
from neat_bridge.errors import BridgeTypeError, BridgeValueError, SourceError
from neat_bridge.metadata.parsing import as_int, check_version
from neat_bridge.tensor import Tensor

_PICKLE_VERSION = 1


class VideoDataset(IterableDataset[dict[str, Any]]):
    """Every frame of a list of videos, exactly once over all workers and ranks.

    Whole videos are dealt out, first among ranks and then among each rank's workers, so give it at
    least as many videos as there are workers in all. Each item is a dict of:

    - `"frame"`: what `transform` returned, or the frame itself.
    - `"video"`: the video's position in `videos`.
    - `"index"` and `"timestamp"`: the frame's number and its time in seconds.

    Args:
        videos: Paths or URLs, in the same order on every rank.
        transform: Called on each frame, a `Tensor`: a `Preprocess`, a drop-in, or any function.
        backend: As for `Capture`.
        every: Take one frame in this many.
        shuffle: Deal the videos in a random order, which `seed` and `set_epoch` decide. The frames
            of one video stay in order.
        seed: The same on every rank.
        on_error: "raise" raises `SourceError` for a video that will not open or is damaged. "skip"
            names it in a `RuntimeWarning` and goes on. Frames before the damage come either way.
        rank: This process's rank. By default that in `torch.distributed`, or else in the variables
            that `torchrun` sets, or else 0.
        world_size: The number of ranks; give it with `rank`. `rank=0, world_size=1` reads all.

    Attributes:
        videos: The videos, as a tuple of strings.
    """

    # Loaded on first use, which is after `_pickle_paths` has given the others their public path.
    __module__ = "neat_bridge"

    def __init__(
        self,
        videos: Iterable[str | os.PathLike[str]],
        transform: Callable[[Tensor], Any] | None = None,
        *,
        backend: Backend = "opencv",
        every: int = 1,
        shuffle: bool = False,
        seed: int = 0,
        on_error: Literal["raise", "skip"] = "raise",
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if transform is not None and not callable(transform):
            raise BridgeTypeError(f"transform is {transform!r}. Pass a callable, or None.")
        if on_error not in ("raise", "skip"):
            raise BridgeValueError(f"on_error is {on_error!r}. Use 'raise' or 'skip'.")
        self.videos = _parse_videos(videos)
        self._transform, self._backend = transform, parse_backend(backend)
        self._every, self._skips = as_int(every, "every", 1), on_error == "skip"
        self._shuffle, self._seed = bool(shuffle), as_int(seed, "seed")
        given = rank is not None or world_size is not None
        self._given_place = _parse_place(rank, world_size) if given else None
        self._parent_place: tuple[int, int] | None = None
        # In shared memory, so that set_epoch reaches persistent workers.
        epoch: Any = torch.zeros((), dtype=torch.int64, device="cpu")
        with naming_shortages("Making a VideoDataset"):
            self._epoch = epoch.share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass, as `DistributedSampler.set_epoch` does."""
        self._epoch.fill_(as_int(epoch, "epoch", 0))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        order = list(range(len(self.videos)))
        if self._shuffle:
            random.Random(f"{self._seed} {int(self._epoch)}").shuffle(order)
        rank, ranks = self._place()
        share, worker = order[rank::ranks], get_worker_info()
        return self._items(share if worker is None else share[worker.id :: worker.num_workers])

    def _items(self, share: list[int]) -> Iterator[dict[str, Any]]:
        for video in share:
            # A traceback from the transform would otherwise keep the video open.
            with contextlib.closing(self._frames(self.videos[video])) as frames:
                for frame in frames:
                    yield {
                        "frame": frame if self._transform is None else self._transform(frame),
                        "video": video,
                        "index": frame.index,
                        "timestamp": frame.timestamp,
                    }

    def _frames(self, path: str) -> Generator[Tensor, None, None]:
        # Workers already run side by side, and a thread in each would only compete with them.
        prefetch = 2 if get_worker_info() is None else 0
        try:
            with Capture(path, self._backend, prefetch) as frames:
                yield from (frame for n, frame in enumerate(frames) if n % self._every == 0)
        except SourceError as error:
            # With no descriptor left, every later video would be skipped too.
            if not self._skips or isinstance(error, OutOfDescriptorsError):
                raise
            warnings.warn(f"Skipping a video: {error}", RuntimeWarning, stacklevel=3)

    def _place(self) -> tuple[int, int]:
        inherited = self._parent_place if get_worker_info() is not None else None
        return self._given_place or _group_place() or inherited or _torchrun_place()

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask. Any other copy may go to another job.
        place = None if get_spawning_popen() is None else _group_place()
        return vars(self) | {"_parent_place": place, "version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state.pop("version", None), _PICKLE_VERSION, "pickled VideoDataset")
        vars(self).update(state)
        with naming_shortages("Loading a VideoDataset"):
            self._epoch.share_memory_()


def _parse_videos(videos: Any) -> tuple[str, ...]:
    # A set's order differs from one process to the next.
    if isinstance(videos, (str, bytes, set, frozenset)) or not isinstance(videos, Iterable):
        raise BridgeTypeError(f"videos is a {type(videos).__name__}. Pass a list of paths or URLs.")
    listed = list(videos)
    for video in listed:
        if not isinstance(video, (str, os.PathLike)):
            raise BridgeTypeError(f"A video is a {type(video).__name__}. Pass a path or a URL.")
    if not listed:
        raise BridgeValueError("videos is empty. Check the folder or pattern that listed them.")
    return tuple(map(os.fsdecode, listed))


def _parse_place(rank: Any, world_size: Any) -> tuple[int, int]:
    rank, world_size = as_int(rank, "rank", 0), as_int(world_size, "world_size", 1)
    if rank >= world_size:
        raise BridgeValueError(f"rank is {rank}. Pass less than world_size, {world_size}.")
    return rank, world_size


def _group_place() -> tuple[int, int] | None:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _torchrun_place() -> tuple[int, int]:
    rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if rank.isdecimal() and world_size.isdecimal():
        return _parse_place(int(rank), int(world_size))
    return 0, 1
