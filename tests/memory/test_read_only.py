"""Read-only memory stays so on every route, whether the label or the memory itself says it."""

import pickle

import numpy as np
import pytest
from support.bridge import needs_torch, noise, write_shows

import neat_bridge as nb
from neat_bridge.interop import dlpack, torch_tensors
from neat_bridge.memory.owner import read_only
from neat_bridge.ops.outputs import checked_out


def labelled(shape=(4, 6, 3), dtype="uint8"):
    """A read-only tensor over a storage that would take a write."""
    return nb.Tensor(nb.make_cpu_owned_storage(288), dtype=dtype, shape=shape, read_only=True)


@pytest.mark.parametrize(
    "write",
    [
        lambda t: t.map("write"),
        lambda t: t.map("read_write"),
        lambda t: t._placed.array(write=True),
        lambda t: checked_out(t._placed, t._placed.desc, ()),
    ],
)
def test_the_label_alone_refuses_a_write_and_names_the_remedy(write):
    with pytest.raises(nb.ReadOnlyError, match="assume_writable"):
        write(labelled())


def test_a_read_only_destination_is_refused_before_anything_is_written():
    out = labelled((3, 4, 6), "float32")
    with pytest.raises(nb.ReadOnlyError):
        nb.Preprocess(fmt="bgr")(noise(4, 6, 3), out=out)
    assert not out.to_numpy().any()
    with pytest.raises(nb.ReadOnlyError, match="dst is read-only"):
        labelled().copy_payload_bytes_to(bytes(72))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nb.TensorBuffer(data=bytes(4)),
        lambda: nb.Tensor.from_numpy(np.frombuffer(bytes(4), np.uint8)).storage,
    ],
)
def test_a_storage_over_read_only_memory_is_read_only(make):
    storage = make()
    assert storage.read_only
    assert nb.Tensor(storage, dtype="uint8", shape=(4,)).read_only
    with pytest.raises(nb.ReadOnlyError):
        storage.map("write")


def test_a_device_that_maps_read_only_bytes_for_writing_is_refused():
    storage = nb.TensorBuffer(size_bytes=4, map_fn=lambda mode: nb.Mapping(bytes(4)))
    with pytest.raises(nb.ReadOnlyError, match="map_fn"):
        storage.map("write")


def test_one_read_only_plane_makes_the_frame_read_only():
    block = np.zeros((6, 4), np.uint8)
    apart = nb.Tensor.from_planes("nv12", block[:4].copy(), read_only(block[4:].copy()))
    together = nb.Tensor.from_planes("nv12", block[:4], read_only(block[4:]))
    assert (apart.read_only, apart.storage.read_only, together.read_only) == (True, True, True)


def test_a_decoders_storage_cannot_be_described_as_writable():
    frame = pytest.importorskip("av").VideoFrame.from_ndarray(noise(4, 6, 3), "rgb24")
    storage = nb.Tensor.from_av(frame).storage
    with pytest.raises(nb.ReadOnlyError):
        nb.Tensor(storage, dtype="uint8", shape=(4,), read_only=False)


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_pickle_keeps_the_label_on_a_device_too(protocol):
    storage = nb.Tensor.from_numpy(noise(4)).mla().storage
    tensor = nb.Tensor(storage, dtype="uint8", shape=(4,), read_only=True)
    assert pickle.loads(pickle.dumps(tensor, protocol)).read_only


@needs_torch
def test_torch_is_given_a_copy():
    tensor = labelled()
    assert not write_shows(tensor.to_torch(), tensor.to_numpy())


class Producer:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


# The second is the route of a device that only torch can reach, such as an XPU.
@needs_torch
@pytest.mark.parametrize(
    "take", [nb.Tensor.from_dlpack, lambda p: nb.Tensor._of(dlpack._through_torch(p, None, None))]
)
def test_dlpacks_flag_is_read_for_a_type_that_numpy_lacks(take):
    frozen = labelled((4,), "bfloat16")
    try:
        Producer(frozen).__dlpack__(max_version=(1, 0), copy=False)
    except nb.CopyRequiredError:
        pytest.skip("this stack makes no versioned capsule")
    assert take(Producer(frozen)).read_only
    assert not take(Producer(frozen.assume_writable())).read_only


@needs_torch
def test_assume_writable_frees_a_torch_storage_too():
    import torch

    values = torch.zeros(4, dtype=torch.uint8)
    frozen = nb.Tensor._of(torch_tensors.wrap(values, read_only=True))
    assert write_shows(frozen.assume_writable().to_numpy(), values)
