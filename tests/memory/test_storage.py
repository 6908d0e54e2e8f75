import ctypes
import gc
import mmap
import weakref
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
import torch
from support.bridge import noise, write_shows

import neat_bridge as nb


@pytest.fixture
def mapped():
    """A storage that must be mapped, and the list of what has happened to it."""
    memory, events = bytearray(range(24)), []

    def map_fn(mode):
        events.append(mode.name)
        return nb.Mapping(memory, unmap=lambda: events.append("unmap"))

    return nb.TensorBuffer(size_bytes=24, map_fn=map_fn), events


@pytest.mark.parametrize("size", [0, 1, 63, 1000, 5_000_000])
def test_owned_storage_is_zeroed_and_aligned_to_64(size):
    storage = nb.make_cpu_owned_storage(size)
    assert (storage.kind, storage.size_bytes) == (nb.StorageKind.CpuOwned, size)
    assert storage.map().data == bytes(size)
    assert storage.data % 64 == 0 or size == 0


def test_external_storage_is_read_only_by_default_and_shares_memory():
    memory = bytearray(6)
    guarded = nb.Tensor(nb.make_cpu_external_storage(memory), shape=(2, 3))
    writable = nb.Tensor(nb.make_cpu_external_storage(memory, read_only=False), shape=(6,))
    assert guarded.storage.kind is nb.StorageKind.CpuExternal
    assert write_shows(writable.to_numpy(), guarded.to_numpy())
    writes = [
        guarded.map_write,
        lambda: guarded.storage.map("read_write"),
        lambda: guarded.data_ptr(write=True),
        lambda: nb.Tensor(guarded.storage, shape=(6,), read_only=False),
        lambda: nb.make_cpu_external_storage(bytes(6), read_only=False),
    ]
    for write in writes:
        with pytest.raises(nb.ReadOnlyError):
            write()
    with pytest.raises(TypeError, match="read-only"):
        writable.map_read().data[0] = 1


def test_a_pointer_lives_as_long_as_anything_made_from_it():
    block = (ctypes.c_uint8 * 4)(1, 2, 3, 4)
    alive = weakref.ref(block)
    storage = nb.make_cpu_external_storage(ctypes.addressof(block), 4, holder=block)
    array = nb.Tensor(storage, shape=(4,)).to_numpy()[1:]
    del block, storage
    gc.collect()
    assert alive() is not None
    assert array.tolist() == [2, 3, 4]
    del array
    assert alive() is None


@pytest.mark.parametrize(
    "kind", [ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(ctypes.c_float), np.uint64]
)
def test_every_kind_of_pointer_stands_for_the_memory_that_it_points_at(kind):
    block = np.arange(8, dtype=np.uint8)
    address = block.ctypes.data
    pointer = kind(address) if kind is np.uint64 else ctypes.cast(address, kind)
    assert nb.Mapping(pointer, 8).data == block.tobytes()
    assert nb.TensorBuffer(size_bytes=8, data=pointer).data == address
    assert nb.make_cpu_external_storage(pointer, 8, block).data == address
    with pytest.raises(nb.BridgeValueError, match="no holder"):
        nb.make_cpu_external_storage(pointer, 8)
    with pytest.raises(nb.BridgeValueError, match="writable buffer"):
        nb.Tensor.from_numpy(block).copy_payload_bytes_to(pointer)


def test_records_serve_as_bytes_whatever_their_fields_are_called():
    assert nb.make_cpu_external_storage(np.zeros(3, [("Offset", "u4")])).size_bytes == 12


@pytest.mark.parametrize(
    "arguments",
    [
        (4096, 4),
        (0, 4, object()),
        (4096, None, object()),
        (b"abc", 4),
        ("abc",),
        (noise(4, 4).T,),
        (np.array([None]),),
        (np.zeros(1, [("a", "u8"), ("b", "O")]),),
    ],
)
def test_what_is_no_sound_buffer_is_refused(arguments):
    with pytest.raises(nb.BridgeError):
        nb.make_cpu_external_storage(*arguments)


def test_a_memory_map_or_shared_memory_cannot_close_under_a_tensor():
    anonymous, shared = mmap.mmap(-1, 16), SharedMemory(create=True, size=16)
    shared.unlink()
    for resource, buffer in ((anonymous, anonymous), (shared, shared.buf)):
        storage = nb.make_cpu_external_storage(buffer, read_only=False)
        taken = nb.Tensor(storage, shape=(16,)).to_torch()
        del storage
        with pytest.raises(BufferError):
            resource.close()
        assert taken.sum() == 0
        del taken
        resource.close()


def test_unmap_runs_once_at_the_end_of_the_block(mapped):
    storage, events = mapped
    with nb.Tensor(storage, shape=(4, 6))[1:3].map("read") as mapping:
        assert (mapping.size_bytes, mapping.data[0], events) == (12, 6, ["Read"])
    assert events == ["Read", "unmap"]
    mapping.unmap()
    with pytest.raises(nb.BridgeValueError, match="closed"):
        _ = mapping.data
    del mapping
    gc.collect()
    assert events == ["Read", "unmap"]


def test_unmap_waits_for_an_array_made_from_the_mapping(mapped):
    storage, events = mapped
    with storage.map("write") as mapping:
        part = np.frombuffer(mapping.data, np.uint8)[20:]
    assert (events, part.tolist()) == (["Write"], [20, 21, 22, 23])
    del part
    assert events == ["Write", "unmap"]


@pytest.mark.parametrize("export", [torch.from_dlpack, np.asarray, nb.Tensor.to_cv_mat])
def test_unmap_waits_for_the_last_slice_of_an_export(mapped, export):
    storage, events = mapped
    part = export(nb.Tensor(storage, shape=(4, 6)))[3:].reshape(-1)
    gc.collect()
    assert (events, int(part[0])) == (["ReadWrite"], 18)
    del part
    assert events == ["ReadWrite", "unmap"]


def test_unmap_can_close_the_buffer_that_was_mapped():
    memory = mmap.mmap(-1, 16)
    with nb.Mapping(memory, unmap=memory.close) as mapping:
        assert mapping.data[0] == 0
    assert memory.closed


def test_a_map_fn_that_maps_too_little_is_an_error_and_is_unmapped():
    events = []
    short = nb.TensorBuffer(
        size_bytes=9, map_fn=lambda _: nb.Mapping(b"ab", unmap=lambda: events.append(1))
    )
    with pytest.raises(nb.DeviceError, match="2 bytes"):
        short.map()
    assert events == [1]


def segmented():
    storage = nb.make_cpu_owned_storage(32, [nb.Segment("luma", 20), nb.Segment("chroma", 10)])
    whole = nb.Tensor(storage, shape=(32,))
    whole.to_numpy()[:] = range(32)
    return whole


def frame_in(storage):
    planes = [nb.Plane("y", (4, 4), segment="luma"), nb.Plane("uv", (2, 2, 2), segment="chroma")]
    return nb.Tensor(storage, shape=(4, 4), planes=planes, fmt="nv12")


@pytest.mark.parametrize("way", ["clone", "mla", "share_memory"])
def test_a_copy_of_a_whole_storage_keeps_its_segments(way):
    copied = getattr(segmented(), way)().cpu()
    assert copied.storage.sima_segments == segmented().storage.sima_segments
    assert list(frame_in(copied.storage).copy_payload_bytes()) == [*range(16), *range(20, 28)]


@pytest.mark.parametrize("part", [np.s_[1:], np.s_[:29], np.s_[::-1], "frame"])
def test_a_copy_that_moves_bytes_drops_the_segments_and_the_error_says_so(part):
    whole = segmented()
    copied = (frame_in(whole.storage) if part == "frame" else whole[part]).clone()
    assert copied.storage.sima_segments == ()
    with pytest.raises(nb.BridgeValueError, match="A copy keeps segments only if"):
        frame_in(copied.storage)


def test_a_plane_lies_within_the_segment_that_it_names():
    storage = nb.make_cpu_owned_storage(32, [nb.Segment("luma", 20), nb.Segment("chroma", 10)])
    storage.map("write").data[:] = bytes(range(32))

    def frame(offset):
        planes = [
            nb.Plane("y", (4, 4), segment="luma"),
            nb.Plane("uv", (2, 2, 2), (), offset, "chroma"),
        ]
        return nb.Tensor(storage, shape=(4, 4), planes=planes, fmt="nv12")

    assert frame(2).copy_nv12_contiguous() == bytes([*range(16), *range(22, 30)])
    with pytest.raises(nb.BridgeValueError, match="only 10"):
        frame(3)


def test_an_overlapping_out_is_seen_even_if_each_mapping_has_its_own_address(tmp_path):
    (tmp_path / "frame").write_bytes(bytes(96))
    with open(tmp_path / "frame", "r+b") as file:
        storage = nb.TensorBuffer(
            size_bytes=96, map_fn=lambda _: nb.Mapping(mmap.mmap(file.fileno(), 0))
        )
        frames = nb.Tensor(storage, shape=(2, 4, 4, 3), fmt="bgr")
        swap = nb.Preprocess(layout="hwc", dtype="uint8")
        swap(frames[0], out=frames[1])
        with pytest.raises(nb.BridgeValueError, match="overlaps"):
            swap(frames[0], out=frames[0])


def test_a_large_result_is_reused_only_once_nothing_refers_to_it():
    gc.collect()  # Another test's large result, freed midway, would become the spare.
    ones, twos = (nb.Tensor.from_numpy(np.broadcast_to(np.uint8(n), 33 << 20)) for n in (1, 2))
    held = ones.clone().to_torch()[:5]
    address = held.data_ptr()
    assert twos.clone().data_ptr() != address
    assert held.tolist() == [1] * 5
    del held
    again = twos.clone()
    assert (again.data_ptr(), again.to_numpy().min()) == (address, 2)
