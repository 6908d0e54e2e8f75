import gc
import importlib.util
import os
import subprocess
import sys
import types

import cv2
import numpy as np
import pytest
import torch
from support.bridge import noise, records, yuv_planes
from support.gpu_streams import Interface

import neat_bridge as nb

cuda = pytest.mark.cuda
GOOD = {"version": 3, "shape": (4,), "typestr": "|u1", "data": (1 << 40, False)}


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def test_a_host_tensor_has_no_interface_and_says_what_to_call():
    tensor = nb.Tensor.from_numpy(noise(3))
    assert not hasattr(tensor, "__cuda_array_interface__")
    with pytest.raises(nb.BridgeError, match=r"cuda\(\)"):
        _ = tensor.mla().__cuda_array_interface__


@pytest.mark.parametrize("given", [noise(3), torch.ones(3), nb.Tensor.from_numpy(noise(3)), None])
def test_host_memory_is_no_cuda_array(given):
    with pytest.raises(nb.BridgeTypeError, match="on a GPU"):
        nb.Tensor.from_cuda_array(given)


@pytest.mark.parametrize(
    ("interface", "words"),
    [
        ([], "must be a dict"),
        ({"shape": (4,)}, "must be a dict"),
        (GOOD | {"shape": (1.5,)}, "must be a dict"),
        (GOOD | {"shape": (-1,)}, "-1"),
        (GOOD | {"strides": (1, 1)}, "stride"),
        (GOOD | {"typestr": ">u2"}, ">u2"),
        (GOOD | {"typestr": "|V3"}, "no dtype"),
        (GOOD | {"data": (0, False)}, "no memory can be"),
        (GOOD | {"mask": GOOD}, "mask"),
        (GOOD | {"stream": 7}, "stream is 7"),
        (GOOD, "cannot reach"),
    ],
)
def test_a_bad_interface_is_refused(interface, words):
    with pytest.raises(nb.BridgeError, match=words):
        nb.Tensor.from_cuda_array(types.SimpleNamespace(__cuda_array_interface__=interface))


def test_an_empty_gpu_mat_is_refused():
    with pytest.raises(nb.ExchangeError, match="empty"):
        nb.Tensor.from_cuda_array(cv2.cuda.GpuMat())


def test_cuda_moves_only_to_a_gpu_that_is_there():
    tensor = nb.Tensor.from_numpy(noise(3))
    with pytest.raises(nb.BridgeValueError, match="Name a GPU"):
        tensor.cuda("cpu")
    with pytest.raises(nb.DeviceError, match="cuda:99"):
        tensor.cuda(99, non_blocking=True)
    with records("Transfer"):
        moved = tensor.to("sima_mla", non_blocking=True)
    assert np.array_equal(moved, noise(3))


@cuda
@pytest.mark.parametrize("non_blocking", [False, True])
def test_cuda_keeps_values_labels_and_planes(non_blocking):
    frame = nb.Tensor.from_planes("nv12", *yuv_planes("nv12", 5, 7)[1], color_space="bt709")
    with records("Transfer"):
        there = frame.cuda(non_blocking=non_blocking)
        assert there.cuda(0) is there
    assert (there.device, there.fmt, there.color_space) == ("cuda:0", "nv12", "bt709")
    assert there.copy_payload_bytes() == frame.copy_payload_bytes()
    floats = nb.Tensor.from_numpy(noise(5)).to("cuda", "float32", non_blocking=non_blocking)
    assert floats.to_torch().tolist() == noise(5).tolist()


@cuda
@pytest.mark.parametrize("hide", [lambda x: x, Interface], ids=["dlpack", "interface"])
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
@pytest.mark.parametrize("cut", [np.s_[:], np.s_[1:3, 2:5], np.s_[::-1, :, ::-1], np.s_[:0]])
def test_cupy_arrays_of_any_strides_come_in_with_no_copy(hide, dtype, cut, cupy):
    array = cupy.zeros((4, 6, 3), dtype)
    with records("View"), nb.policy("strict"):
        tensor = nb.Tensor.from_cuda_array(hide(array[cut]), layout="hwc", fmt="rgb")
    array.set(noise(4, 6, 3, dtype=dtype))
    assert (tensor.device, tensor.dtype, tensor.fmt) == ("cuda:0", dtype, "rgb")
    assert not tensor.read_only
    assert np.array_equal(tensor, noise(4, 6, 3, dtype=dtype)[cut])


@cuda
@pytest.mark.parametrize("way", ["from_dlpack", "asarray"])
def test_cupy_takes_a_tensor_with_no_copy_and_outlives_it(way, cupy):
    tensor = nb.Tensor.from_numpy(noise(4, 6, 3)).cuda()
    with nb.policy("strict"):
        view = getattr(cupy, way)(tensor[1:, ::2])
    tensor.to_torch().add_(1)
    del tensor
    gc.collect()
    torch.zeros(4, 6, 3, dtype=torch.uint8, device="cuda")
    assert np.array_equal(view.get(), (noise(4, 6, 3) + 1)[1:, ::2])


@cuda
@pytest.mark.parametrize("dtype", list(nb.TensorDType), ids=lambda dtype: dtype.label)
def test_every_dtype_crosses_dlpack_on_the_gpu(dtype):
    original = torch.ones(3, 4 * dtype.itemsize, dtype=torch.uint8).cuda().view(dtype.torch)
    ours = nb.Tensor.from_torch(original)
    hidden = types.SimpleNamespace(
        __dlpack__=ours.__dlpack__, __dlpack_device__=ours.__dlpack_device__
    )
    again = nb.Tensor.from_cuda_array(hidden).assume_writable().to_torch()
    assert (again.dtype, again.data_ptr()) == (original.dtype, original.data_ptr())


@cuda
def test_a_read_only_interface_stays_read_only():
    memory = torch.ones(4, device="cuda")
    tensor = nb.Tensor.from_cuda_array(Interface(memory, data=(memory.data_ptr(), True)))
    assert tensor.__cuda_array_interface__["data"] == (memory.data_ptr(), True)
    with records("Pack"):
        tensor.to_torch().zero_()
    assert memory.sum() == 4


@cuda
def test_what_the_interface_cannot_carry_names_the_way_out():
    tensor = nb.Tensor.from_cv_mat(noise(4, 6, 3)).cuda()
    cases = {
        "contiguous": tensor[::-1],
        "DLPack": tensor.to("bfloat16"),
        "plane_tensor": tensor.to_format("nv12"),
    }
    for remedy, case in cases.items():
        with pytest.raises(nb.ExchangeError, match=remedy):
            _ = case.__cuda_array_interface__


@cuda
def test_a_gpu_tensor_whose_storage_shrank_is_refused():
    original = torch.ones(64, device="cuda")
    tensor = nb.Tensor.from_torch(original)
    original.untyped_storage().resize_(8)
    uses = (tensor.clone, tensor.__dlpack__, lambda: tensor.__cuda_array_interface__)
    for use in (*uses, lambda: nb.Tensor.from_cuda_array(original)):
        with pytest.raises(nb.BridgeError, match=r"shr[au]nk"):
            use()


@cuda
def test_planes_from_cupy_make_one_frame(cupy):
    planes = yuv_planes("nv12", 6, 8)[1]
    with nb.policy("strict"):
        frame = nb.Tensor.from_planes("nv12", *map(cupy.asarray, planes))
    assert frame.device == "cuda:0"
    assert frame.copy_payload_bytes() == b"".join(plane.tobytes() for plane in planes)


@cuda
def test_managed_memory_is_the_hosts_for_dlpack_and_the_gpus_for_from_cuda_array(cupy):
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        array = cupy.zeros(8, "uint8")
    torch.cuda._sleep(100_000_000)
    array.fill(7)
    on_host, on_gpu = nb.Tensor.from_dlpack(array), nb.Tensor.from_cuda_array(array)
    assert on_host.to_numpy().tolist() == [7] * 8
    assert on_host.data_ptr() == on_gpu.to_torch().data_ptr() == array.data.ptr
    assert on_gpu.device == "cuda:0"


def gpu_mat(memory, width, kind):
    """A real GpuMat header, which every build of OpenCV can put on existing memory."""
    rows, pitch = memory.shape
    return cv2.cuda.createGpuMatFromCudaMemory(rows, width, kind, memory.data_ptr(), pitch)


@cuda
@pytest.mark.parametrize("way", ["from_cuda_array", "from_dlpack", "from_cv_mat"])
@pytest.mark.parametrize(
    ("kind", "dtype", "shape"),
    [(cv2.CV_8UC3, "uint8", (6, 4, 3)), (cv2.CV_32FC1, "float32", (6, 4))],
)
def test_a_pitched_gpu_mat_comes_in_with_no_copy(way, kind, dtype, shape):
    memory, frame = torch.zeros(6, 32, dtype=torch.uint8, device="cuda"), noise(*shape, dtype=dtype)
    with records("View"):
        tensor = getattr(nb.Tensor, way)(gpu_mat(memory, 4, kind))
    rows = torch.from_numpy(frame.reshape(6, -1).view(np.uint8))
    memory[:, : rows.shape[1]] = rows
    assert np.array_equal(tensor, frame)
    assert tensor.fmt == (nb.Tensor.from_cv_mat(frame).fmt if way == "from_cv_mat" else None)


@cuda
def test_an_nv12_gpu_mat_is_split_as_a_mat_is():
    padded = noise(6, 32)
    memory = torch.from_numpy(padded).cuda()
    frame = nb.Tensor.from_cv_mat(gpu_mat(memory, 8, cv2.CV_8UC1), "nv12")
    assert frame.copy_payload_bytes() == padded[:, :8].tobytes()
    with pytest.raises(nb.BridgeValueError, match="from_planes"):
        nb.Tensor.from_cv_mat(gpu_mat(memory, 8, cv2.CV_8UC1), "i420")


@cuda
@pytest.mark.skipif(not hasattr(cv2.cuda.GpuMat, "from_dlpack"), reason="an old OpenCV")
def test_a_gpu_mat_takes_a_tensor_with_no_copy():
    tensor = nb.Tensor.from_cv_mat(noise(4, 6, 3)).cuda()[1:, :5]
    mat = cv2.cuda.GpuMat.from_dlpack(tensor)
    assert (mat.cudaPtr(), mat.size(), mat.step) == (tensor.to_torch().data_ptr(), (5, 3), 18)


WITH_JAX = """
import jax, jax.numpy as jnp, numpy as np, torch
import neat_bridge as nb
from support.gpu_streams import delayed, rehearsed

side = torch.cuda.Stream()
for dtype in ("uint8", "bfloat16"):
    array = jnp.arange(12, dtype=dtype).reshape(3, 4)
    with nb.policy("strict"):
        tensor = nb.Tensor.from_cuda_array(array)
    assert (tensor.read_only, tensor.device) == (True, "cuda:0")
    assert tensor.assume_writable().to_torch().data_ptr() == array.unsafe_buffer_pointer()
    assert tensor.to("float32").to_numpy().ravel().tolist() == list(range(12))

def made_late(value):
    with delayed(side):
        result = nb.Tensor.from_torch(torch.full((256,), value, device="cuda")).to("float32")
    array = jax.dlpack.from_dlpack(result)
    return np.asarray(array + 1), array, result

values, array, result = rehearsed(made_late)
assert (values == 3).all()
assert array.unsafe_buffer_pointer() == result.to_torch().data_ptr()

def dropped_early(value):
    array = jnp.full(4096, value, "float32")
    with delayed(side):
        copy = nb.Tensor.from_dlpack(array).clone()
    del array
    nb.Tensor.from_torch(torch.ones(1, device="cuda")).clone()
    jax.block_until_ready([jnp.full(4096, 99, "float32") for _ in range(8)])
    return copy

assert (rehearsed(dropped_early).to_numpy() == 2).all()
"""


@cuda
def test_jax_on_the_gpu_goes_both_ways_in_order_and_with_no_copy():
    if importlib.util.find_spec("jax_plugins") is None:
        pytest.skip("needs JAX's CUDA plugin")
    # A process of its own, since the other tests keep JAX on the CPU.
    settings = {
        "JAX_PLATFORMS": "cuda",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-c", WITH_JAX]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert not done.returncode, done.stderr
