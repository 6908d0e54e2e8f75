import ctypes
import gc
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
    "dtype": (lambda a: a.astype(np.uint16), "Convert"),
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
    for b in (whole[:4], torch.from_numpy(whole)[3:7], whole[6:2:-1], whole.view(np.int16)[:4]):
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


@pytest.mark.parametrize(
    "src",
    [np.full(4, 0.9, np.float32), np.full(4, 256), np.full(4, -1, np.int8), np.full(4, 1j)],
    ids=lambda array: array.dtype.name,
)
def test_an_integer_input_is_never_truncated_or_wrapped(kernels, src):
    dst = np.full(4, 7, np.uint8)
    with nb.trace() as log, pytest.raises(nb.ConstraintError, match=r"'src'.*to\('uint8'\)"):
        kernels.column(src, 1, 4, dst)
    assert (dst.tolist(), list(log.traces)) == ([7] * 4, [])


def test_numpys_default_floats_reach_a_float32_argument_in_one_traced_cast(kernels):
    src, dst = np.array([0.1, 0.2, 0.3]), np.zeros(3, np.float32)
    with nb.trace() as log:
        kernels.reverse(src, dst, 3, 3)
    assert np.array_equal(dst, src[::-1].astype(np.float32))
    assert [entry.kind for entry in log.traces] == ["convert"]


@pytest.mark.parametrize("value", [2**24 + 1, np.int32(2**24 + 1), np.complex64(1j)])
def test_a_wide_integer_or_complex_input_is_never_rounded(kernels, value):
    with pytest.raises(nb.ConstraintError, match=r"'src' of reverse.*change values"):
        kernels.reverse(np.full(4, value), noise(4), 4, 4)


def test_a_quantised_input_reaches_a_float_argument_as_its_real_values(kernels):
    src = nb.Tensor.from_numpy(np.array([-1, 0.5, 2], np.float32))
    dst = np.zeros(3, np.float32)
    kernels.reverse(src.quantize(scale=0.5, zero_point=3), dst, 3, 3)
    assert dst.tolist() == [2, 0.5, -1]


def test_the_stride_of_a_frame_is_refused_beside_a_copy_of_its_crop(kernels):
    frame, dst = noise(6, 50, dtype=np.uint8), np.zeros(2, np.uint8)
    operand = TensorOperand("frame", frame)
    with (
        nb.trace() as log,
        pytest.raises(nb.BridgeValueError, match=r"'pitch' of column.*'src' has to be copied"),
    ):
        kernels.column(frame[:, 4:20], operand.stride1(), 2, dst)
    assert not log.traces
    kernels.column(frame[2:], operand.stride1(), 2, dst)
    np.testing.assert_array_equal(dst, frame[2:4, 0])


def test_a_stride_is_refused_if_its_tensor_arrives_in_two_forms(kernels):
    operand, dst = TensorOperand("x", noise(6, 50, dtype=np.uint8)[:, :3]), np.zeros(1, np.int64)
    with pytest.raises(nb.BridgeValueError, match=r"'number' of twice.*'flat' has to be copied"):
        kernels.twice(operand, operand, operand.stride1(), dst)
    kernels.twice(operand, operand, operand.dim1(), dst)
    assert dst[0] == 6


def written_back(device):
    """A tensor whose every mapping is a copy, which is written back when it is unmapped."""

    def map_fn(mode):
        window = bytearray(device)
        return nb.Mapping(window, unmap=lambda: device.__setitem__(slice(None), window))

    return nb.Tensor(nb.TensorBuffer(size_bytes=len(device), map_fn=map_fn), shape=(len(device),))


def test_parts_of_one_mapped_storage_share_a_mapping(kernels):
    device = bytearray(4)
    tensor = written_back(device)
    kernels.split(tensor[:2], tensor[2:])
    assert list(device) == [1, 0, 2, 0]
    kernels.column(tensor[2:], 1, 1, tensor[1:2])
    assert list(device) == [1, 2, 2, 0]


def test_a_refusal_that_is_kept_leaves_nothing_mapped(kernels):
    device = bytearray(4)
    tensor = written_back(device)
    with pytest.raises(nb.BridgeValueError, match="overlaps") as error:
        kernels.split(tensor[:3], tensor[2:])
    device[0] = 9
    del error
    gc.collect()
    assert device[0] == 9


def _shrunk(tensor):
    view = torch.ones(5, 5)[1:]
    view.untyped_storage().resize_(96)
    return view


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda t: t.requires_grad_(), "detach"),
        (lambda t: t._neg_view(), "pending sign"),
        (lambda t: t.to("meta"), "meta"),
        (lambda t: t.to_sparse(), "to_dense"),
        (lambda t: t.int(), "dtype is int32"),
        (lambda t: t[:1].expand(4, 5), "share memory"),
        (lambda t: torch.from_numpy(shifted(t.numpy(), 2)), "not aligned"),
        (lambda t: torch._efficientzerotensor(4, 5), "no memory"),
        (_shrunk, "shrunk"),
    ],
)
def test_a_torch_tensor_is_checked_though_one_like_it_has_passed(kernels, spoil, reason):
    kernels.blend(*torch.ones(2, 4, 5), 1.0, torch.ones(4, 5))
    with pytest.raises(nb.BridgeError, match=f"'dst' of blend: .*{reason}"):
        kernels.blend(*torch.ones(2, 4, 5), 1.0, spoil(torch.ones(4, 5)))


def test_repeated_calls_on_torch_views_find_each_ones_own_memory(kernels):
    rows = torch.arange(120.0).reshape(6, 4, 5)
    expected = rows.numpy().copy()
    with nb.trace() as log:
        for i in range(4):
            kernels.blend(rows[i], rows[i + 1], 2.0, rows[i + 2])
            expected[i + 2] = expected[i] + 2 * expected[i + 1]
    np.testing.assert_array_equal(rows.numpy(), expected)
    assert [row.kind.name for row in log.traces] == ["View"] * 4
    with pytest.raises(nb.BridgeValueError, match="overlaps 'b'"):
        kernels.blend(rows[0], rows[1], 2.0, rows[1])
    with pytest.raises(nb.ExchangeError, match="'a' of blend"):
        torch.vmap(lambda row: kernels.blend(row, rows[1], 2.0, rows[2]))(rows)
