"""Slow a CUDA stream down, so that work which fails to wait for it reads the wrong values."""

import contextlib

import torch

# About 0.1 s, and so far longer than anything that a test does on the host meanwhile.
CYCLES = 200_000_000


@contextlib.contextmanager
def delayed(stream):
    """Run the block on `stream`, behind a long kernel."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(CYCLES)
        yield stream


def rehearsed(test):
    """Call `test(value)` twice, and return what the second call gives.

    A first call loads kernels and fills the allocators' caches, and either can make the GPU finish
    all its work. That would hide a missing wait.
    """
    test(1)
    torch.cuda.synchronize()
    result = test(2)
    torch.cuda.synchronize()
    return result


class Interface:
    """A library that has nothing but `__cuda_array_interface__`."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


class Streamless:
    """A producer such as PyAV's, which writes on the default stream and takes no other."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, *, stream=None):
        if stream is not None:
            raise NotImplementedError("no streams")
        return self.array.__dlpack__(stream=-1)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()
