"""The bookkeeping of streams, on a model of them. test_streams.py has the real ones."""

import contextlib
import weakref

import pytest
import torch

from neat_bridge.memory import streams
from neat_bridge.memory.streams import Lease, StreamOrder

A, B, C = 4096, 8192, 12288


class Stream:
    """Knows which jobs are sure to have run by the time that it reaches its end."""

    def __init__(self, gpu, handle):
        self.gpu, self.handle, self.after = gpu, handle, set()

    def wait_stream(self, other):
        captured = self.gpu.captured
        assert self.handle not in captured or other.handle in captured, "depends on outside work"
        assert other.handle not in captured or self.handle, "the default stream joins a capture"
        self.after |= other.after

    def query(self):
        assert not self.gpu.captured, "asked during a capture"
        return self.after <= self.gpu.done

    def record_event(self):
        event = Stream(self.gpu, None)
        event.after = set(self.after)
        return event


class Gpu:
    def __init__(self):
        self.streams = {handle: Stream(self, handle) for handle in (0, A, B, C)}
        self.current, self.done, self.captured, self.recorded = 0, set(), set(), set()

    @contextlib.contextmanager
    def on(self, stream):
        earlier, self.current = self.current, stream.handle
        yield
        self.current = earlier

    def record_stream(self, stream):
        self.recorded.add(stream.handle)

    def run(self, job, handle, order, write=False):
        """Queue a job that uses the memory, and return the jobs that it comes after."""
        self.current = handle
        order.use(self, write)
        earlier = set(self.streams[handle].after)
        self.streams[handle].after.add(job)
        return earlier


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()
    for name, value in {
        "current": lambda device: gpu.current,
        "_in_torch": lambda device, handle: gpu.streams[handle],
        "_ended": type(streams._ended)(),
        "_waiting": {},
    }.items():
        monkeypatch.setattr(streams, name, value)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "stream", gpu.on)
    monkeypatch.setattr(
        torch.cuda, "is_current_stream_capturing", lambda: gpu.current in gpu.captured
    )
    return gpu


def test_reads_follow_the_write_but_not_each_other_and_a_write_follows_all(gpu):
    order = StreamOrder(0, A)
    gpu.run("write", A, order, write=True)
    assert gpu.run("first read", B, order) == {"write"}
    assert gpu.run("second read", C, order) == {"write"}
    assert gpu.run("rewrite", A, order, write=True) == {"write", "first read", "second read"}
    assert "rewrite" in gpu.run("write elsewhere", B, order, write=True)
    assert "write elsewhere" in gpu.run("last read", A, order)
    assert gpu.recorded == {A, B, C}


def test_a_capture_waits_only_for_streams_inside_it(gpu):
    order = StreamOrder(0, A)
    gpu.run("before", A, order, write=True)
    gpu.captured = {B, C}
    assert gpu.run("inside", B, order, write=True) == set()
    assert gpu.run("forked", C, order) == {"inside"}
    streams.wait(0, streams.DEFAULT, C)


def test_foreign_memory_is_held_until_each_stream_has_run_its_use_and_no_longer(gpu):
    owner = set()
    alive, order = weakref.ref(owner), StreamOrder(0, A, Lease(owner))
    gpu.run("first", B, order)
    gpu.run("second", C, order)
    del owner, order
    gpu.captured = {gpu.current}
    streams.release_finished()
    gpu.captured = set()
    for job in ("first", "second"):
        streams.release_finished()
        assert alive() is not None
        gpu.streams[B].after.add("later work")
        gpu.done.add(job)
    streams.release_finished()
    assert alive() is None
