import ctypes
import mmap
import threading

import cv2
import numpy as np
import pytest
import torch

import neat_bridge as nb
from neat_bridge.operands import TensorOperand


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(0, 256, shape).astype(dtype)


def shifted(array, by):
    """The same values, `by` bytes past a multiple of 64."""
    block = np.zeros(array.nbytes + 128, np.uint8)
    start = -block.ctypes.data % 64 + by
    result = block[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


def odd_rows(array):
    return np.ndarray(array.shape, array.dtype, bytearray(256), 0, (array.strides[0] + 1, 4))


def test_a_cropped_opencv_frame_is_changed_in_place(kernels):
    frame = cv2.imread(str(nb.samples.photo_path()))
    expected = frame.copy()
    expected[11:50, 7:90] = 255 - expected[11:50, 7:90]
    with nb.policy("strict"):
        kernels.invert(nb.Tensor.from_cv_mat(frame).crop(7, 11, 90, 50))
    np.testing.assert_array_equal(frame, expected)


@pytest.mark.parametrize("wrap", [nb.Tensor.from_torch, lambda tensor: tensor])
def test_a_permuted_torch_tensor_is_changed_in_place(kernels, wrap):
    expected = noise(3, 9, 8, dtype=np.uint8)
    planes = torch.tensor(expected)
    expected[1:, 2:] = 255 - expected[1:, 2:]
    with nb.policy("strict"):
        kernels.invert(wrap(planes[1:, 2:].permute(1, 2, 0)))
    np.testing.assert_array_equal(planes.numpy(), expected)


def test_an_nv12_plane_is_changed_in_place(kernels):
    mat = noise(12, 10, dtype=np.uint8)
    expected = np.vstack([mat[:8], 255 - mat[8:]])
    with nb.policy("strict"):
        kernels.invert(nb.Tensor.from_cv_mat(mat, "nv12").plane_tensor("uv"))
    np.testing.assert_array_equal(mat, expected)


def test_flipped_broadcast_and_read_only_inputs_need_no_copy(kernels):
    a, b, dst = noise(4, 5)[::-1, ::-1], np.broadcast_to(noise(5), (4, 5)), noise(5, 4).T
    with nb.policy("strict"), nb.trace() as log:
        kernels.blend(a, dst=TensorOperand("dst", dst), gain=2, b=b)
    np.testing.assert_array_equal(dst, a + 2 * b)
    assert [(row.stage, row.kind.name) for row in log.traces] == [("blend", "View")]


def test_the_kernel_gets_the_address_that_numpy_reports(kernels):
    array, seen = noise(40, dtype=np.int16), np.zeros(1, np.uint64)
    for index in (slice(None), slice(3, None, 2), slice(None, None, -3)):
        for view in (array[index], nb.Tensor.from_numpy(array)[index]):
            kernels.where(view, seen)
            assert seen[0] == array[index].ctypes.data


def test_a_torch_storage_is_followed_when_it_moves(kernels):
    owner, seen = torch.ones(8, dtype=torch.bfloat16), np.zeros(1, np.uint64)
    tensor, addresses = nb.Tensor.from_torch(owner), set()
    for move in (lambda: None, lambda: owner.resize_(1 << 16), owner.share_memory_):
        move()
        kernels.where(tensor, seen)
        assert seen[0] == owner.data_ptr()
        addresses.add(owner.data_ptr())
    assert len(addresses) > 1


def test_a_torch_storage_that_shrank_is_refused(kernels):
    owner = torch.ones(8)
    tensor = nb.Tensor.from_torch(owner)
    owner.untyped_storage().resize_(28)
    with pytest.raises(nb.DeviceError, match=r"'src' of where.*shrank"):
        kernels.where(tensor, np.zeros(1, np.uint64))


def test_mapped_memory_stays_mapped_until_the_kernel_returns(kernels):
    device, modes = bytearray(range(6)), []

    def map_fn(mode):
        modes.append(mode)
        window = bytearray(device)
        return nb.Mapping(window, unmap=lambda: device.__setitem__(slice(None), window))

    kernels.invert(nb.Tensor(nb.TensorBuffer(size_bytes=6, map_fn=map_fn), shape=(1, 2, 3)))
    assert list(device) == [255, 254, 253, 252, 251, 250]
    assert modes == [nb.MapMode.ReadWrite]


@pytest.mark.parametrize("loader", [ctypes.CDLL, ctypes.PyDLL])
def test_python_runs_while_the_kernel_does(kernels, library, loader):
    flags = np.zeros(3, np.uint8)
    kernel = kernels.handshake.protocol.bind(loader(library))
    thread = threading.Thread(target=kernel, args=(flags,))
    thread.start()
    while not flags[0] and thread.is_alive():
        pass
    flags[1] = 1
    thread.join()
    assert flags[2] == 1


def test_scratch_memory_is_zeroed_for_every_call(kernels):
    src, dst = shifted(noise(100), 0), np.zeros(100, np.float32)
    for _ in range(3):
        with nb.policy("strict"):
            kernels.reverse(src, dst, 100, 100)
        np.testing.assert_array_equal(dst, src[::-1])


def test_empty_tensors_pass(kernels):
    empty = np.zeros((0, 3), np.float32)
    with nb.policy("strict"), nb.trace() as log:
        kernels.blend(empty, torch.zeros(0, 3), 1.0, empty)
    assert len(log.traces) == 1


def test_four_bit_values_travel_packed_and_are_never_cast(kernels):
    dst = np.zeros(4, np.uint8)
    kernels.unpack(np.array([0x21, 0xF3], np.uint8), dst, 4)
    assert dst.tolist() == [1, 2, 3, 15]
    with pytest.raises(nb.ConstraintError, match=r"'src' of unpack.*two u4 values"):
        kernels.unpack(np.array([1, 2, 3, 15]), dst, 4)


MISFIT_INPUTS = {
    "dtype": (lambda a: a.astype(np.float64), "Convert"),
    "strides": (lambda a: shifted(np.repeat(a, 2), 0)[::2], "Pack"),
    "element alignment": (lambda a: shifted(a, 1), "Pack"),
    "declared alignment": (lambda a: shifted(a, 16), "Pack"),
    "device": (lambda a: nb.Tensor.from_numpy(a).cvu(), "Transfer"),
}


@pytest.mark.parametrize(("spoil", "kind"), MISFIT_INPUTS.values(), ids=MISFIT_INPUTS)
def test_an_input_that_does_not_fit_is_copied_on_the_record_or_refused(kernels, spoil, kind):
    values, dst = noise(9), np.zeros(9, np.float32)
    src = spoil(values)
    with nb.policy("strict"), pytest.raises(nb.ConversionError, match="'src' of reverse") as error:
        kernels.reverse(src, dst, 9, 9)
    assert error.value.trace.kind.name == kind
    assert not dst.any()
    with nb.trace() as log:
        kernels.reverse(src, dst, 9, 9)
    assert [(r.stage, r.kind.name, r.bytes_copied) for r in log.traces] == [
        ("reverse.src", kind, 36)
    ]
    np.testing.assert_array_equal(dst, values[::-1])


def test_no_input_is_copied_unless_all_may_be(kernels):
    needs_pack, needs_cast, dst = odd_rows(noise(4, 5)), noise(4, 5, dtype=np.int16), noise(4, 5)
    needs_pack[...] = 3
    with nb.trace() as log:
        with (
            nb.policy("strict", allow=["pack"]),
            pytest.raises(nb.ConversionError, match="'b' of blend"),
        ):
            kernels.blend(needs_pack, needs_cast, 1.0, dst)
        with pytest.raises(nb.ReadOnlyError):
            kernels.blend(needs_pack, needs_cast, 1.0, np.broadcast_to(dst, dst.shape))
        assert not log.traces
        kernels.blend(needs_pack, needs_cast, 1.0, dst)
    assert [row.stage for row in log.traces] == ["blend.a", "blend.b"]
    np.testing.assert_array_equal(dst, needs_cast + 3)


def test_a_stride_component_describes_the_copy_that_the_kernel_gets(kernels):
    crop, dst = noise(6, 50, dtype=np.uint8)[1:, 4:7], np.zeros(5, np.uint8)
    operand = TensorOperand("src", crop)
    for src in (operand, crop):
        dst[:] = 0
        kernels.column(src, operand.stride1(), operand.dim1(), dst)
        np.testing.assert_array_equal(dst, crop[:, 0])


def _nv12():
    return nb.Tensor.from_cv_mat(np.zeros((6, 4), np.uint8), "nv12")


def _shared_rows(a):
    return np.lib.stride_tricks.as_strided(a, strides=(0, 4))


REFUSALS = [
    ("dst", lambda a: a.astype(np.float64), nb.ConstraintError, "dtype is float64"),
    ("dst", lambda a: a[None], nb.ConstraintError, "rank is 3"),
    ("dst", lambda a: nb.Tensor.from_numpy(a).mla(), nb.ConstraintError, "device is"),
    ("dst", lambda a: shifted(a, 2), nb.ConstraintError, "not aligned"),
    ("dst", odd_rows, nb.ConstraintError, "not aligned"),
    ("dst", _shared_rows, nb.ConstraintError, "share memory"),
    ("dst", lambda a: np.broadcast_to(a, a.shape), nb.ReadOnlyError, "cannot be written"),
    ("dst", lambda a: a.tolist(), nb.BridgeTypeError, "a list"),
    ("a", lambda a: a[0], nb.ConstraintError, "rank is 1"),
    ("a", lambda a: None, nb.BridgeTypeError, "None"),
    ("a", lambda a: a.astype(a.dtype.newbyteorder()), nb.BridgeTypeError, "byte-swapped"),
    ("a", np.ma.array, nb.BridgeTypeError, "mask"),
    ("b", lambda a: _nv12(), nb.ExchangeError, "plane_tensor"),
    ("b", lambda a: torch.ones(4, 5, requires_grad=True), nb.ExchangeError, "detach"),
    ("b", lambda a: torch.ones(4, 5, dtype=torch.cfloat).conj().imag, TypeError, "pending sign"),
    ("gain", lambda gain: "2", nb.BridgeTypeError, "real number"),
    ("gain", lambda gain: 1e39, nb.BridgeValueError, "within"),
]


@pytest.mark.parametrize(("name", "spoil", "error", "reason"), REFUSALS)
def test_a_mismatch_is_refused_by_name_before_the_call(kernels, name, spoil, error, reason):
    good = {"a": noise(4, 5), "b": noise(4, 5), "gain": 1.0, "dst": noise(4, 5)}
    # A call that passes comes first, so that nothing remembered from it lets the next one through.
    kernels.blend(**good)
    good["dst"][...] = 0
    with pytest.raises(error, match=f"^Argument '{name}' of blend: .*{reason}"):
        kernels.blend(**good | {name: spoil(good[name])})
    assert not good["dst"].any()


def test_a_composite_is_refused_where_its_luma_plane_has_passed(kernels):
    frame, dst = _nv12(), np.zeros(4, np.uint8)
    kernels.column(frame.plane_tensor("y"), 4, 4, dst)
    with pytest.raises(nb.ExchangeError, match="'src' of column"):
        kernels.column(frame, 4, 4, dst)


def test_a_plain_output_pointer_must_be_contiguous(kernels):
    with pytest.raises(nb.ConstraintError, match=r"'dst' of reverse.*not contiguous"):
        kernels.reverse(noise(4), noise(8)[::2], 4, 4)


@pytest.mark.parametrize("count", [-1, 2.0, noise(4), 1 << 60])
def test_scratch_takes_a_sensible_count(kernels, count):
    with pytest.raises(nb.BridgeError, match="'scratch' of reverse"):
        kernels.reverse(noise(4), noise(4), count, 4)


def test_an_output_may_overlap_no_other_argument(kernels):
    whole, other = noise(8, 5), noise(4, 5)
    before = whole.copy()
    for b in (whole[:4], torch.from_numpy(whole)[3:7], whole[6:2:-1], whole.view(np.int32)[:4]):
        with pytest.raises(nb.BridgeValueError, match=r"'dst' of blend: It overlaps 'b'"):
            kernels.blend(other, b, 1.0, whole[:4])
    with pytest.raises(nb.BridgeValueError, match=r"'high' of split: It overlaps 'low'"):
        kernels.split(whole.view(np.uint8), whole.view(np.uint8)[1:])
    np.testing.assert_array_equal(whole, before)


def test_overlap_is_seen_through_two_mappings_of_one_storage(kernels, tmp_path):
    path = tmp_path / "device"
    path.write_bytes(bytes(4))
    with path.open("r+b") as file:
        storage = nb.TensorBuffer(
            size_bytes=4, map_fn=lambda mode: nb.Mapping(mmap.mmap(file.fileno(), 4))
        )
        tensor = nb.Tensor(storage, shape=(4,))
        with pytest.raises(nb.BridgeValueError, match="overlaps"):
            kernels.split(tensor[:3], tensor[2:])
        kernels.split(tensor[:2], tensor[2:])
    assert list(path.read_bytes()) == [1, 0, 2, 0]


def test_crops_side_by_side_do_not_overlap(kernels):
    whole = noise(4, 10)
    kernels.blend(whole[:, :5], whole[:, :5], 1.0, whole[:, 5:])
    np.testing.assert_array_equal(whole[:, 5:], 2 * whole[:, :5])


@pytest.mark.parametrize(
    ("count", "names"), [(0, []), (1, []), (3, []), (1, ["low"]), (2, ["high"]), (1, ["hi"])]
)
def test_each_argument_must_be_given_once(kernels, count, names):
    byte = np.zeros(1, np.uint8)
    with pytest.raises(nb.BridgeTypeError, match=r"\['low', 'high'\] once"):
        kernels.split(*[byte] * count, **dict.fromkeys(names, byte))
