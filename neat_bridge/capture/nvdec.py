"""NVDEC, NVIDIA's hardware decoder, as FFmpeg drives it through PyAV."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from neat_bridge._lazy import require, torch
from neat_bridge.errors import BridgeValueError, DeviceError
from neat_bridge.memory.devices import resolve_device
from neat_bridge.metadata.device import Device, DeviceType

_LIBRARY = "nvcuvid.dll" if sys.platform == "win32" else "libnvcuvid.so.1"
# FFmpeg refuses to open the primary context itself once torch has, since their flags differ. So it
# is handed the one that torch has made current.
_TORCHS_CONTEXT = {"primary_ctx": "0", "current_ctx": "1"}


class Unavailable(Exception):
    """This machine cannot decode with NVDEC. The message says why."""


def wants_gpu(device: Any) -> bool:
    """Tell whether `device` names a CUDA GPU. None and the CPU do not, and no other is taken."""
    kind = DeviceType.CPU if device is None else Device.parse(device).type
    if kind not in (DeviceType.CPU, DeviceType.CUDA):
        raise BridgeValueError(
            f"device is {device!r}. Frames are decoded on 'cpu' or 'cuda': move them on with to()."
        )
    return kind is DeviceType.CUDA


def require_gpu(device: Any) -> Device:
    """Return the CUDA device that `device` names, if torch sees it."""
    gpu, count = resolve_device(device), torch.cuda.device_count()
    if gpu.id >= count or not torch.cuda.is_available():
        seen = f"only {count}" if count and torch.cuda.is_available() else "no GPU"
        raise DeviceError(
            f"The device is {gpu}, and torch {torch.__version__} sees {seen} here. Check "
            "nvidia-smi and that torch is a CUDA build, or stay on the CPU."
        )
    return gpu


@contextmanager
def accelerator(gpu: Device) -> Iterator[Any]:
    """Give the `hwaccel=` for a container that is opened inside the block.

    Raises:
        Unavailable: PyAV or the driver lacks NVDEC.
    """
    av, hwaccel = require("av"), require("av.codec.hwaccel")
    if "cuda" not in hwaccel.hwdevices_available():
        raise Unavailable("this build of PyAV has no CUDA support")
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:
        raise Unavailable(
            f"the driver's {_LIBRARY} is missing; a container needs 'video' among its "
            "NVIDIA_DRIVER_CAPABILITIES"
        ) from None
    with torch.cuda.device(gpu.id):
        # Any call of the CUDA runtime makes the device's context current on this thread.
        torch.cuda.default_stream().query()
        settings = hwaccel.HWAccel("cuda", str(gpu.id), options=_TORCHS_CONTEXT, is_hw_owned=True)
        try:
            # Tried apart from the source, so that a failure is not taken for the source's.
            av.CodecContext.create("h264", "r", settings)
        except av.FFmpegError as error:
            raise Unavailable(f"FFmpeg cannot use the GPU: {error.strerror}") from None
        yield settings
