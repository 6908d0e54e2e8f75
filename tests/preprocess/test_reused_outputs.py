"""A result that is written again never maps boxes with the earlier frame's geometry."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.preprocessing import photo

import neat_bridge as nb

PRE = nb.Preprocess(nb.Letterbox(16), fmt="rgb")
WIDE, TALL, SQUARE = photo(20, 60), photo(90, 30), photo(40, 40)


def widths(batch):
    return [item.meta and item.meta.original_width for item in batch]


def test_a_result_takes_the_meta_of_the_frame_that_is_written_into_it():
    x = PRE(WIDE)
    kept, clone, views = x.meta, x.clone(), [x[None][0], x.to_layout("hwc"), copy.copy(x)]
    views.append(nb.Tensor.from_dlpack(x))
    PRE(TALL, out=x)
    assert [each.meta for each in (x, *views)] == [PRE(TALL).meta] * 5
    assert kept == clone.meta == PRE(WIDE).meta


def test_a_write_through_a_view_reaches_the_result_and_its_other_views():
    x = PRE(WIDE)
    red = x[0]
    assert red.meta == x.meta
    PRE.batch([TALL], out=x[None])
    assert (x.meta, red.meta) == (PRE(TALL).meta, None)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: nb.Preprocess(nb.Stretch(8), fmt="rgb")(TALL, out=x[:, :8, :8]),
        lambda x: PRE(TALL, out=x.permute((0, 2, 1))),
        lambda x: PRE(TALL, out=x[:, :, ::-1]),
        lambda x: nb.Preprocess(nb.Letterbox(16), fmt="rgb", color="bgr")(TALL, out=x[None][0]),
    ],
    ids=["a part", "transposed", "mirrored", "other colours"],
)
def test_a_write_that_a_result_does_not_show_as_it_was_made_drops_its_meta(write):
    x = PRE(WIDE)
    write(x)
    assert x.meta is None


def test_each_call_into_one_buffer_keeps_its_own_meta():
    out = PRE(SQUARE)
    assert widths([PRE(frame, out=out) for frame in (WIDE, TALL)]) == [60, 30]


def test_threads_fill_the_items_of_one_batch():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            for _ in range(10):
                batch = PRE.batch([WIDE] * 32)
                list(pool.map(lambda at, batch=batch: PRE(TALL, out=batch[at]), range(32)))
                assert widths(batch) == [30] * 32
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    "settings",
    [{}, {"layout": "hwc"}, {"tess": (3, 8, 8)}, {"quant": nb.QuantSpec(axis=0, scales=(1, 2, 3))}],
)
def test_a_batch_and_its_items_follow_each_other(settings):
    pre = nb.Preprocess(nb.Letterbox(16), fmt="rgb", **settings)
    batch = pre.batch([WIDE, WIDE, WIDE])
    last = batch[2]
    pre(TALL, out=batch[1])
    assert widths(batch) == [60, 30, 60]
    pre.batch([SQUARE, TALL], out=batch[1:])
    assert widths(batch) == [60, 40, 30]
    assert last.meta == pre(TALL).meta
    pre.crops(SQUARE, [[0, 0, 9, 9]] * 3, out=batch)
    assert widths(batch) == widths([last] * 3) == [40] * 3


def test_a_refused_call_and_a_plain_tensor_keep_their_labels():
    x = PRE(WIDE)
    with nb.policy("strict"), pytest.raises(nb.ConversionError):
        PRE(TALL, out=x)
    assert x.meta == PRE(WIDE).meta
    plain = nb.Tensor.from_numpy(x.to_numpy().copy())
    assert PRE(TALL, out=plain).meta == PRE(TALL).meta
    assert plain.semantic == nb.Semantic()
