"""A result that is written again never maps boxes with the earlier frame's geometry."""

import pytest
from support.preprocessing import photo

import neat_bridge as nb

PRE = nb.Preprocess(nb.Letterbox(16), fmt="rgb")
WIDE, TALL, SQUARE = photo(20, 60), photo(90, 30), photo(40, 40)


def widths(batch):
    return [item.meta and item.meta.original_width for item in batch]


def test_a_result_takes_the_meta_of_the_frame_that_is_written_into_it():
    x = PRE(WIDE)
    kept, copy, views = x.meta, x.clone(), [x[None][0], x.to_layout("hwc")]
    PRE(TALL, out=x)
    assert [each.meta for each in (x, *views)] == [PRE(TALL).meta] * 3
    assert kept == copy.meta == PRE(WIDE).meta


def test_a_write_through_a_view_reaches_the_result_and_its_other_views():
    x = PRE(WIDE)
    red = x[0]
    assert red.meta == x.meta
    PRE.batch([TALL], out=x[None])
    assert (x.meta, red.meta) == (PRE(TALL).meta, None)


def test_a_write_over_a_part_of_a_result_drops_its_meta():
    x = PRE(WIDE)
    nb.Preprocess(nb.Stretch(8), fmt="rgb")(TALL, out=x[:, :8, :8])
    assert x.meta is None


@pytest.mark.parametrize("layout", ["chw", "hwc"])
def test_a_batch_and_its_items_follow_each_other(layout):
    pre = nb.Preprocess(nb.Letterbox(16), layout=layout, fmt="rgb")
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
