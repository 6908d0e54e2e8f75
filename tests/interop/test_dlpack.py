import ctypes
import gc
import mmap
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from support.bridge import kinds, noise, records, write_shows
from support.dlpack_versions import NUMPY_1_0, TORCH_1_0

import neat_bridge as nb


class Producer:
    """A library that is neither NumPy nor torch. A legacy one takes no `max_version`."""

    def __init__(self, array, legacy=False):
        self.array, self.legacy = array, legacy

    def __dlpack__(self, **options):
        if self.legacy and "max_version" in options:
            raise TypeError("unexpected keyword")
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def pointer_of(capsule, name):
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def flags_of(capsule):
    return ctypes.c_uint64.from_address(pointer_of(capsule, b"dltensor_versioned") + 24).value


@pytest.mark.parametrize("consumer", [torch.from_dlpack, np.from_dlpack])
@pytest.mark.parametrize("cut", [np.s_[:], np.s_[1:3, 2:5], np.s_[::2, ::3], np.s_[..., 1]])
def test_frames_crops_and_steps_cross_with_no_copy(consumer, cut):
    frame = noise(4, 6, 3)
    with records("View", "View"), nb.policy("strict"):
        taken = consumer(nb.Tensor.from_cv_mat(frame[cut]))
    assert np.array_equal(taken, frame[cut])
    assert write_shows(frame, taken)


@pytest.mark.parametrize("dtype", list(nb.TensorDType), ids=lambda dtype: dtype.label)
def test_every_dtype_goes_to_torch_and_back_in_place(dtype):
    bits = torch.from_numpy(noise(3, 4 * dtype.itemsize, high=2))
    original = bits.view(getattr(torch, dtype.label))[:, 1:]
    if "float8" in dtype.label and not TORCH_1_0:
        pytest.skip("this torch has no float8 in DLPack")
    with nb.policy("strict"):
        tensor = nb.Tensor.from_dlpack(Producer(original))
        assert tensor.read_only != TORCH_1_0
        tensor = tensor.assume_writable()
        copies = [torch.from_dlpack(tensor), tensor.to_torch()]
    assert tensor.dtype is dtype
    bits ^= 1
    for taken in copies:
        assert taken.dtype == original.dtype
        assert torch.equal(taken.contiguous().view(torch.uint8), bits[:, dtype.itemsize :])


@pytest.mark.parametrize("export", [torch.from_dlpack, nb.Tensor.to_torch])
def test_negative_strides_reach_torch_through_one_pack(export):
    frame = noise(4, 6, 3)
    flipped = nb.Tensor.from_cv_mat(frame[::-1])
    with records("Pack"):
        assert np.array_equal(export(flipped), frame[::-1])
    for refused in (flipped.to_torch, flipped.__dlpack__):
        with records(), pytest.raises(BufferError, match="copy=False"):
            refused(copy=False)


def test_a_negative_stride_on_an_axis_of_length_one_costs_nothing():
    row = np.ascontiguousarray(noise(1, 6, 3)[::-1])
    assert row.strides[0] < 0
    with records("View", "View"):
        assert write_shows(torch.from_dlpack(nb.Tensor.from_numpy(row)), row)


def test_strides_that_are_no_multiple_of_the_item_size_need_one_pack():
    records_array = np.zeros(5, [("flag", "u1"), ("value", "f4")])
    records_array["value"] = np.arange(5)
    with records("View", "View"):
        tensor = nb.Tensor.from_numpy(records_array["value"])
        assert write_shows(tensor.to_numpy(), records_array["value"])
    with records("Pack"):
        assert torch.from_dlpack(tensor).tolist() == [0, 1, 2, 3, 4]


def test_misaligned_elements_reach_torch_through_one_pack():
    values = np.frombuffer(bytearray(33), np.float64, offset=1)
    values[:] = [1, 2, 3, 4]
    with records("View", "Pack"):
        assert torch.from_dlpack(nb.Tensor.from_numpy(values)).sum() == 10


@pytest.mark.parametrize("dtype", ["uint16", "bfloat16"])
def test_a_read_only_tensor_carries_the_flag_and_is_packed_for_a_legacy_consumer(dtype):
    data = bytes(8)
    tensor = nb.Tensor.from_numpy(np.frombuffer(data, np.uint16)).view(dtype)
    # An old NumPy makes only the legacy capsule, whatever the consumer can take.
    with records("View" if NUMPY_1_0 else "Pack"):
        capsule = tensor.__dlpack__(max_version=(1, 0))
    assert flags_of(capsule) == 1 if NUMPY_1_0 else "versioned" not in repr(capsule)
    with records("Pack"):
        torch.from_dlpack(tensor.__dlpack__()).fill_(1)
    assert data == bytes(8)


def test_numpy_sees_a_read_only_tensor_as_read_only():
    assert not np.from_dlpack(nb.Tensor.from_cv_mat_view(noise(2, 2))).flags.writeable


def test_to_torch_copies_a_read_only_map_so_that_writing_cannot_crash(tmp_path):
    (tmp_path / "data").write_bytes(bytes(range(16)))
    with open(tmp_path / "data", "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    tensor = nb.Tensor.from_numpy(np.frombuffer(mapped, np.uint8))
    with records("Pack"):
        tensor.to_torch().zero_()
    assert mapped[:] == bytes(range(16))
    with records("Reinterpret", "View"):
        assert tensor.assume_writable().to_torch().data_ptr() == tensor.data_ptr()


def test_copy_true_is_one_traced_pack_that_the_capsule_admits():
    frame = noise(4, 6, 3)
    tensor = nb.Tensor.from_cv_mat(frame)
    with records("Pack"):
        assert not write_shows(torch.from_dlpack(tensor.__dlpack__(copy=True)), frame)
    assert not NUMPY_1_0 or flags_of(tensor.__dlpack__(max_version=(1, 0), copy=True)) == 2


@pytest.mark.parametrize(
    "options",
    [
        {"stream": 1},
        {"stream": "default"},
        {"dl_device": (7, 0)},
        {"dl_device": "cpu"},
        {"max_version": 1},
        {"copy": "yes"},
    ],
)
def test_bad_options_are_buffer_errors_so_that_no_consumer_retries(options):
    with pytest.raises(BufferError) as caught:
        nb.Tensor.from_numpy(noise(3)).__dlpack__(**options)
    assert isinstance(caught.value, nb.BridgeError)
    assert not isinstance(caught.value, TypeError)


def test_a_refusal_is_not_retried_by_the_consumer():
    flipped = nb.Tensor.from_numpy(noise(3)[::-1])
    with nb.trace() as log, nb.policy("strict"), pytest.raises(nb.ConversionError):
        torch.from_dlpack(flipped)
    assert len(log.refused) == 1


@pytest.mark.parametrize("export", [torch.from_dlpack, np.asarray, nb.Tensor.to_torch])
def test_a_consumer_outlives_the_tensor_and_then_frees_the_memory(export):
    frame = noise(4, 6, 3)
    expected, alive = frame[1:].copy(), weakref.ref(frame)
    taken = export(nb.Tensor.from_cv_mat(frame)[1:])
    del frame
    gc.collect()
    assert alive() is not None
    assert np.array_equal(taken, expected)
    del taken
    assert alive() is None


@pytest.mark.parametrize("legacy", [False, True])
def test_a_foreign_producer_is_writable_only_if_its_capsule_can_say_so(legacy):
    array = noise(4, 6)
    with records("View"):
        tensor = nb.Tensor.from_dlpack(Producer(array, legacy), layout="hw")
    assert tensor.read_only == (legacy or not NUMPY_1_0)
    assert write_shows(array, tensor.to_numpy())


def test_a_tensor_keeps_its_labels_through_from_dlpack():
    tensor = nb.Tensor.from_cv_mat(noise(4, 6, 3))
    assert nb.Tensor.from_dlpack(tensor).fmt is nb.PixelFormat.BGR


def test_a_capsule_is_no_producer():
    with pytest.raises(nb.BridgeTypeError, match="not a capsule"):
        nb.Tensor.from_dlpack(noise(3).__dlpack__())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_produces_a_read_only_view(dtype):
    array = jnp.arange(12, dtype=dtype).reshape(3, 4)
    with records("View"):
        tensor = nb.Tensor.from_dlpack(array)
    assert tensor.read_only
    assert tensor.data_ptr() == array.unsafe_buffer_pointer()
    assert tensor.to("float32").to_numpy().ravel().tolist() == list(range(12))


def test_jax_consumes_a_result_in_place_since_results_are_aligned():
    frame = noise(5, 7, 3)
    result = nb.Tensor.from_cv_mat(frame).to("float32")
    with nb.trace() as log:
        array = jax.dlpack.from_dlpack(result)
    assert kinds(log) == ["View"]
    assert array.unsafe_buffer_pointer() == result.data_ptr()
    assert np.array_equal(array, frame)


def test_a_bfloat16_ndarray_from_jax_keeps_its_type():
    array = np.asarray(jnp.array([1.5, -2], dtype="bfloat16"))
    assert nb.Tensor.from_numpy(array).to_torch().tolist() == [1.5, -2]


def test_a_producer_that_would_copy_is_refused_and_never_traced_as_a_view():
    class Copying(Producer):
        def __dlpack__(self, copy=None, **options):
            if copy is False:
                raise BufferError("needs a copy")
            return self.array.copy().__dlpack__(**options)

    with records(), pytest.raises(nb.ExchangeError, match="needs a copy"):
        nb.Tensor.from_dlpack(Copying(noise(3)))


class Relabelled(Producer):
    """Host memory that says that it is of another device type, in the capsule too."""

    def __init__(self, array, device_type):
        super().__init__(array)
        self.device = (device_type, 0)

    def __dlpack__(self, *, stream=None):
        capsule = self.array.__dlpack__()
        ctypes.c_int32.from_address(pointer_of(capsule, b"dltensor") + 8).value = self.device[0]
        return capsule

    def __dlpack_device__(self):
        return self.device


@pytest.mark.parametrize("device_type", [3, 11, 13])
def test_pinned_and_managed_memory_is_read_as_numpy_reads_it(device_type):
    array = noise(4, 6)
    producer = Relabelled(array[::-1, 1::2], device_type)
    with records("View"):
        tensor = nb.Tensor.from_dlpack(producer)
    assert tensor.device == "cpu"
    assert np.array_equal(tensor, np.from_dlpack(producer))
    assert write_shows(array, tensor.to_numpy())


class Unsigned(Producer):
    """Divides its strides by the item size as unsigned numbers, as CuPy 14 does."""

    def __dlpack__(self, *, stream=None):
        capsule = self.array.__dlpack__()
        strides = ctypes.c_void_p.from_address(pointer_of(capsule, b"dltensor") + 32).value
        ctypes.c_uint64.from_address(strides).value = self.array.strides[0] % 2**64 // 4
        return capsule


def test_a_negative_stride_that_was_divided_as_unsigned_is_read():
    array = np.arange(6, dtype=np.float32)[::-2]
    assert nb.Tensor.from_dlpack(Unsigned(array)).to_numpy().tolist() == [5, 3, 1]


class Remote:
    """A producer that gives only a copy on the CPU."""

    def __init__(self, array, device_type):
        self.array, self.device, self.copies = array, (device_type, 0), 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if not copy or (dl_device or self.device) != (1, 0):
            raise BufferError("only a copy on the CPU")
        self.copies += 1
        return self.array.copy().__dlpack__()

    def __dlpack_device__(self):
        return self.device


@pytest.mark.parametrize(("device_type", "kind"), [(1, "Pack"), (2, "Transfer"), (7, "Transfer")])
def test_a_producer_that_can_only_copy_is_read_with_copy_true(device_type, kind):
    frame = noise(4, 6, 3)
    producer = Remote(frame, device_type)
    for copy in (None, False):
        with pytest.raises(nb.ExchangeError, match="copy=True"):
            nb.Tensor.from_dlpack(producer, copy=copy)
    with nb.policy("strict"), pytest.raises(nb.ConversionError):
        nb.Tensor.from_dlpack(producer, copy=True)
    assert producer.copies == 0
    with records(kind) as log:
        tensor = nb.Tensor.from_dlpack(producer, fmt="rgb", copy=True)
    assert (log.traces[0].bytes_copied, producer.copies) == (frame.nbytes, 1)
    assert (tensor.device, tensor.fmt, tensor.read_only) == ("cpu", "rgb", False)
    assert np.array_equal(tensor, frame)


def test_a_producer_that_can_neither_share_nor_copy_is_refused():
    with pytest.raises(nb.ExchangeError, match="neither shared"):
        nb.Tensor.from_dlpack(Relabelled(noise(3), 7), copy=True)


def test_a_producers_memory_is_released_with_the_last_view():
    array = noise(4, 6)
    expected, alive = array[1:].copy(), weakref.ref(array)
    view = nb.Tensor.from_dlpack(Producer(array)).to_numpy()[1:]
    del array
    gc.collect()
    assert alive() is not None
    assert np.array_equal(view, expected)
    del view
    assert alive() is None


@pytest.mark.parametrize("fault", ["used", "no capsule", "no memory", "vector type"])
def test_a_faulty_capsule_is_refused(fault):
    class Faulty(Producer):
        def __dlpack__(self, **options):
            capsule = self.array.__dlpack__()
            start = pointer_of(capsule, b"dltensor")
            if fault == "no memory":
                ctypes.c_void_p.from_address(start).value = None
            elif fault == "vector type":
                ctypes.c_uint16.from_address(start + 22).value = 4
            elif fault == "used":
                torch.from_dlpack(capsule)
            return 5 if fault == "no capsule" else capsule

    with pytest.raises(nb.BridgeError, match=r"no unused capsule|no memory can be|4 x 8 bits"):
        nb.Tensor.from_dlpack(Faulty(noise(4)))


def test_the_right_to_write_does_not_depend_on_numpys_version():
    if not (NUMPY_1_0 or TORCH_1_0):
        pytest.skip("neither library makes a versioned capsule")
    memory = torch.zeros(3) if TORCH_1_0 else np.zeros(3)
    nb.Tensor.from_dlpack(Producer(memory)).to_numpy()[1] = 5
    assert memory.tolist() == [0, 5, 0]


def test_planes_may_be_any_producers():
    planes = [noise(4, 6), noise(2, 3, 2)]
    with records("View"):
        frame = nb.Tensor.from_planes("nv12", *map(Producer, planes))
    assert write_shows(planes[1], frame.plane_tensor("uv").to_numpy())
