"""Load and launch kernels through the CUDA driver, in the context that torch uses."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from neat_bridge._lazy import private, torch
from neat_bridge.errors import DeviceError
from neat_bridge.pixels.cuda.arguments import MAX_BYTES, THREADS
from neat_bridge.pixels.cuda.compiler import checked

SCRATCH_BYTES = 1 << 16


class _Argument(threading.local):
    """Where a thread puts a kernel's argument. The driver has copied it when the launch returns."""

    def __init__(self) -> None:
        self._memory = ctypes.create_string_buffer(MAX_BYTES)
        self._pointer = ctypes.c_void_p(ctypes.addressof(self._memory))
        self.slot = memoryview(self._memory).cast("B"), ctypes.addressof(self._pointer)


_argument = _Argument()


class Gpu:
    """One of torch's GPUs. Its kernels stay loaded for good, since a CUDA graph may hold them.

    Attributes:
        architecture: The compute capability, such as 90.
        current_stream: Takes the GPU's index, and returns the handle of torch's current stream.
    """

    def __init__(self, index: int) -> None:
        from cuda.bindings import driver

        self.index, self._driver = index, driver
        major, minor = torch.cuda.get_device_capability(index)
        self.architecture: int = 10 * major + minor
        self.current_stream: Callable[[int], int] = private(
            "torch._C:_cuda_getCurrentRawStream"
        ) or (lambda index: torch.cuda.current_stream(index).cuda_stream)
        checked(driver.cuInit(0))
        self._context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(index))))
        self._handle = int(self._context)

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        """Make this GPU current, and allow calls that a graph capture in progress would forbid."""
        driver = self._driver
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        checked(driver.cuCtxPushCurrent(self._context))
        mode = checked(driver.cuThreadExchangeStreamCaptureMode(relaxed))
        try:
            yield
        finally:
            driver.cuThreadExchangeStreamCaptureMode(mode)
            driver.cuCtxPopCurrent()

    def load(self, code: bytes) -> Any:
        """Return the kernel in a compiled variant. Call it while `setting_up`."""
        module = checked(self._driver.cuModuleLoadData(code))
        return checked(self._driver.cuModuleGetFunction(module, b"resample"))

    def launch(self, kernel: Any, tiles: int, jobs: int, argument: bytes, stream: Any) -> None:
        """Queue the kernel. Any thread may call this, whichever GPU is current in it."""
        driver = self._driver
        memory, pointer = _argument.slot
        memory[: len(argument)] = argument
        elsewhere = int(driver.cuCtxGetCurrent()[1] or 0) != self._handle
        if elsewhere:
            checked(driver.cuCtxPushCurrent(self._context))
        try:
            (status,) = driver.cuLaunchKernel(
                kernel, tiles, 1, jobs, THREADS, 1, 1, 0, stream, pointer, 0
            )
        finally:
            if elsewhere:
                driver.cuCtxPopCurrent()
        if status:
            raise DeviceError(
                f"The kernel could not be launched on cuda:{self.index}: {status.name}. The error "
                "may come from earlier work on that GPU; CUDA_LAUNCH_BLOCKING=1 shows which."
            )

    @cached_property
    def scratch(self) -> np.ndarray[Any, Any]:
        """Bytes that the host and the GPU both reach, at one address. Ask while `setting_up`."""
        address = int(checked(self._driver.cuMemAllocHost(SCRATCH_BYTES)))
        return np.ctypeslib.as_array((ctypes.c_ubyte * SCRATCH_BYTES).from_address(address))

    def run_apart(self, kernel: Any, tiles: int, jobs: int, argument: bytes) -> None:
        """Run the kernel to its end, on a stream that waits for no other, while `setting_up`."""
        driver = self._driver
        stream = checked(driver.cuStreamCreate(int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
        try:
            self.launch(kernel, tiles, jobs, argument, stream)
            checked(driver.cuStreamSynchronize(stream))
        finally:
            driver.cuStreamDestroy(stream)
