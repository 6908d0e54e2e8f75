import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.bridge import bound, needs_torch, noise, records, write_shows, yuv_planes

import neat_bridge as nb
from neat_bridge import TensorConstraint as Needs


@pytest.fixture
def frame():
    return noise(4, 6, 3)


def planned(tensor, constraint):
    return [step.kind.name for step in nb.plan(tensor, constraint)]


def test_a_tensor_that_passes_is_returned_as_it_is(frame):
    tensor = nb.Tensor.from_cv_mat(frame)
    needs = Needs(dtypes=["float32", np.uint8], shape=(-1, -1, 3), allowed_devices=["cuda", "cpu"])
    with records():
        assert needs.matches(tensor)
        assert nb.adapt(tensor, needs) is tensor


def test_a_view_is_preferred(frame):
    tensor = nb.Tensor.from_cv_mat(frame)
    with nb.policy("strict"):
        assert write_shows(nb.adapt(tensor, Needs(layout="nchw")).to_numpy(), frame)
    assert planned(tensor.to_layout("chw"), Needs(layout="hwc", contiguous=True)) == ["View"]
    assert planned(tensor, Needs(layout="chw", contiguous=True)) == ["Pack"]


def test_bgr_hwc_uint8_becomes_contiguous_rgb_chw_float32_in_one_pass(frame):
    tensor = nb.Tensor.from_cv_mat(frame)
    needs = Needs(dtypes="float32", layout="chw", fmt="rgb", contiguous=True)
    with records():
        (step,) = nb.plan(tensor, needs)
    assert step.cost == nb.ConversionCost(4 * frame.size, 1)
    with records("Convert"):
        result = nb.adapt(tensor, needs)
    assert np.array_equal(result, frame[..., ::-1].transpose(2, 0, 1))


@needs_torch
def test_the_smaller_form_crosses(frame):
    tensor = nb.Tensor.from_cv_mat(frame)
    assert planned(tensor, Needs(dtypes="float32", device="cuda")) == ["Transfer", "Convert"]
    assert planned(tensor, Needs(fmt="gray", device="cuda")) == ["Convert", "Transfer"]
    assert planned(tensor, Needs(layout="chw", contiguous=True, device="mla")) == ["Transfer"]


def test_a_cast_takes_the_smallest_dtype_that_keeps_the_values():
    tensor = nb.Tensor.from_numpy(noise(4, dtype=np.int16))
    assert nb.adapt(tensor, Needs(dtypes=["int8", "float64", "float32"])).dtype.label == "float32"
    assert nb.adapt(tensor, Needs(dtypes=["uint8", "int8"])).dtype.label == "uint8"


@pytest.mark.parametrize("dtype", [d for d in nb.TensorDType if "float8" in d.label], ids=str)
@needs_torch
def test_a_float8_goes_to_float16_exactly_if_every_value_fits(dtype):
    every = nb.Tensor.from_numpy(np.arange(256, dtype=np.uint8)).view(dtype)
    fits = np.array_equal(every.to("float16"), every.to("float32"), equal_nan=True)
    result = nb.adapt(every, Needs(dtypes=["float32", "float16"]))
    assert result.dtype.label == ("float16" if fits else "float32")


def test_quantised_tiles_are_undone_on_the_way_to_a_float_picture(frame):
    real = nb.Tensor.from_cv_mat(frame).to("float32")
    packed = real.quantize([1, 0.5, 0.25], axis=2, dtype="int16").tessellate((3, 4, 3))
    with records("Pack", "Convert"):
        result = nb.adapt(packed, Needs(dtypes="float32", layout="chw", contiguous=True))
    assert np.array_equal(result, frame.transpose(2, 0, 1))


def test_a_tall_frame_converts_in_bands_to_the_same_values():
    tensor = nb.Tensor.from_planes("nv12", *yuv_planes("nv12", 701, 333)[1])
    result = nb.adapt(tensor, Needs(fmt="rgb", dtypes="float64", layout="nchw"))
    assert np.array_equal(result, tensor.to_format("rgb").to_layout("nchw"))


def test_an_impossible_constraint_names_each_mismatch(frame):
    tensor = nb.Tensor.from_numpy(frame)
    needs = Needs(
        dtypes="float32", shape=(3, 224, 224), layout="chw", fmt="rgb", required_segments="y"
    )
    assert len(needs.mismatches(tensor)) == 5
    with records(), pytest.raises(nb.ConstraintError, match="relabel") as caught:
        nb.adapt(tensor, needs)
    assert [line.split()[0] for line in caught.value.mismatches] == [
        "shape",
        "layout",
        "format",
        "the",
    ]


def test_a_composite_needs_a_format_to_become_dense():
    tensor = nb.Tensor.from_planes("nv12", *yuv_planes("nv12", 4, 6)[1])
    assert Needs(required_segments=["y", nb.Segment("uv", 12)]).matches(tensor)
    assert planned(tensor, Needs(allow_composite=False, fmt="bgr")) == ["Convert"]
    for needs in (Needs(allow_composite=False), Needs(required_segments="y", contiguous=True)):
        with pytest.raises(nb.ConstraintError):
            nb.plan(tensor, needs)


@pytest.mark.parametrize(
    "fields", [{"rank": 2, "layout": "hwc"}, {"shape": (-2,)}, {"dtypes": "rgb"}]
)
def test_a_constraint_that_nothing_could_meet_is_refused(fields):
    with pytest.raises(nb.BridgeError):
        Needs(**fields)


SOURCES = [
    lambda: nb.Tensor.from_cv_mat(noise(5, 6, 3)[::-1]),
    lambda: nb.Tensor.from_cv_mat(noise(5, 6, 4, dtype=np.float32)).to_layout("chw"),
    lambda: nb.Tensor.from_cv_mat(noise(5, 6)).cvu(),
    lambda: nb.Tensor.from_cv_mat(noise(5, 6, 2), "yuyv"),
    lambda: nb.Tensor.from_planes("i420", *yuv_planes("i420", 5, 7)[1]).mla(),
    lambda: nb.Tensor.from_numpy(noise(1, 3, 5, 6), layout="nchw", fmt="rgb"),
]


@settings(max_examples=400)
@given(
    st.sampled_from(SOURCES),
    st.sampled_from(["rgb", "bgra", "gray8"]),
    st.sampled_from([None, "hwc", "chw", "nchw"]),
    st.sampled_from([None, "uint8", "float32", "int32"]),
    st.sampled_from([None, "cpu", "sima_cvu", "sima_mla"]),
    st.booleans(),
)
@needs_torch
def test_adapt_follows_its_plan_and_equals_the_steps_taken_singly(
    make, fmt, layout, dtype, device, tight
):
    with bound("sima_mla", "cpu"):
        tensor = make()
        needs = Needs(fmt=fmt, layout=layout, dtypes=dtype, device=device, contiguous=tight)
        steps = nb.plan(tensor, needs)
        with nb.trace() as log:
            result = nb.adapt(tensor, needs)
        singly = tensor.cpu().to_format(fmt)
        singly = (singly.to_layout(layout) if layout else singly).to(dtype=dtype)
        assert np.abs(result.to_numpy().astype(float) - singly.to_numpy()).max() <= (
            1 if "sima_mla" in (device, tensor.device.type.label) else 0
        )
    result.validate()
    assert needs.matches(result)
    assert [(s.kind, s.cost.bytes_copied, s.src_desc, s.dst_desc) for s in steps] == [
        (e.kind, e.bytes_copied, e.src_desc, e.dst_desc) for e in log.traces
    ]


def test_no_plan_drops_the_scale_of_quantised_values():
    integers = nb.Tensor.from_vector([-1.0, 0, 1], (3,)).quantize(0.01)
    assert nb.adapt(integers, Needs(dtypes="int32")).semantic.quant == integers.semantic.quant
    with pytest.raises(nb.ConstraintError, match="lose the scale"):
        nb.plan(integers, Needs(dtypes="uint8"))


def test_tiles_are_undone_when_each_channel_has_its_own_scale(frame):
    real = nb.Tensor.from_cv_mat(frame).to("float32")
    packed = real.quantize([1, 0.5, 0.25], axis=2, dtype="int16").tessellate((3, 4, 3))
    assert np.array_equal(nb.adapt(packed, Needs(dtypes="float32")), frame)


def test_cuda_with_no_number_passes_any_gpu():
    second = nb.Tensor(nb.TensorBuffer("device_handle", "cuda:1", 4), shape=(4,))
    assert Needs(device="cuda").matches(second)
    assert Needs(device="cuda:0").mismatches(second) == ["device is cuda:1, not cuda:0"]


def test_a_move_keeps_the_required_segments_and_a_cast_is_refused_for_losing_them():
    storage = nb.make_cpu_owned_storage(8, [nb.Segment("head", 4), nb.Segment("tail", 4)])
    whole = nb.Tensor(storage, dtype="uint8", shape=(8,))
    moved = nb.TensorConstraint(device="sima_mla", required_segments="tail")
    assert moved.matches(nb.adapt(whole, moved))
    cast = nb.TensorConstraint(dtypes="int16", required_segments="tail")
    for tensor, constraint in ((whole[1:], moved), (whole, cast)):
        with pytest.raises(nb.ConstraintError, match="A copy keeps segments only if"):
            nb.plan(tensor, constraint)
