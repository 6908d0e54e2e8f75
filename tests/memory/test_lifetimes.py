"""Each link that keeps memory alive, with every other reference to that memory dropped."""

import ctypes
import gc
import itertools
import tracemalloc
import weakref

import numpy as np
import pytest
from support.bridge import noise

import neat_bridge as nb
from neat_bridge.capture.pool import BufferPool
from neat_bridge.memory.owner import force_writable, read_only


def external(array):
    return nb.TensorBuffer(data=array.ctypes.data, size_bytes=array.size, holder=array)


def through_a_pointer_object(array):
    pointer = array.ctypes.data_as(ctypes.c_void_p)
    return np.asarray(nb.Mapping(pointer, array.size).data)


def through_a_devices_holder(array):
    address, size = array.ctypes.data, array.size
    storage = nb.TensorBuffer(
        size_bytes=size, holder=array, map_fn=lambda mode: nb.Mapping(address, size)
    )
    return nb.Tensor(storage, dtype="uint8", shape=(size,)).to_numpy()


ROUTES = {
    "a slice": lambda a: nb.Tensor.from_numpy(a)[1:].to_numpy(),
    "a holder": lambda a: nb.Tensor(external(a), dtype="uint8", shape=(4,)).to_numpy(),
    "a device's holder": through_a_devices_holder,
    "a pointer object": through_a_pointer_object,
    "a mapping's buffer": lambda a: np.asarray(nb.Mapping(a).data),
    "a mapping's keepalive": lambda a: np.asarray(nb.Mapping(a.ctypes.data, 4, keepalive=a).data),
    "a forced write": lambda a: force_writable(read_only(a)),
}


@pytest.mark.parametrize("route", ROUTES)
def test_an_array_alone_keeps_its_source_alive_and_no_longer(route):
    source = noise(16)
    alive, made = weakref.ref(source), ROUTES[route](source)
    # ctypes.cast leaves a pointer in a cycle.
    collect = gc.collect if route == "a pointer object" else lambda: None
    del source
    collect()
    assert alive() is not None
    del made
    collect()
    assert alive() is None


def test_a_closed_mapping_lets_go_of_its_keepalive():
    source = noise(16)
    alive, mapping = weakref.ref(source), nb.Mapping(b"", keepalive=source)
    del source
    mapping.unmap()
    assert alive() is None


def test_a_mapping_that_is_too_short_is_unmapped_while_its_error_is_still_held():
    unmapped = []
    storage = nb.TensorBuffer(
        size_bytes=8, map_fn=lambda mode: nb.Mapping(bytes(4), unmap=lambda: unmapped.append(1))
    )
    with pytest.raises(nb.DeviceError) as caught:
        storage.map()
    assert unmapped == [1], caught


def test_a_block_over_mapped_planes_closes_its_mapping():
    with nb.Tensor.from_cv_mat(noise(6, 4), "nv12").map_nv12_read() as mapped:
        assert mapped.mapping.data.nbytes == 24
    with pytest.raises(nb.BridgeValueError, match="closed"):
        _ = mapped.mapping.data


def test_a_closed_pool_holds_no_memory_even_once_a_loan_comes_back():
    pool = BufferPool(2)
    tracemalloc.start()
    try:
        loan = pool.take((1000, 1000))
        pool.take((1000, 1000))
        pool.close()
        assert tracemalloc.get_traced_memory()[0] // 10**6 == 1
        del loan
        assert tracemalloc.get_traced_memory()[0] // 10**6 == 0
    finally:
        tracemalloc.stop()


def test_a_closed_capture_keeps_no_spare_frames():
    tracemalloc.start()
    try:
        with nb.Capture(nb.samples.clip_path(), backend="opencv") as capture:
            frames = list(itertools.islice(capture, 4))
            size = frames[0].nbytes
            del frames
        numpy_only = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
        held = tracemalloc.take_snapshot().filter_traces(numpy_only).traces
    finally:
        tracemalloc.stop()
    assert sum(block.size for block in held) < size
