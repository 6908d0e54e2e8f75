import copy
import pickle

import cv2
import numpy as np
import pytest
from cv2 import cvtColor as imported_early
from numpy import ascontiguousarray as renamed
from PIL import Image, ImageOps

from neat_bridge.auditing import audit

FRAME = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)


class Subclass(np.ndarray):
    def copied_by_super(self):
        return super().copy()


def found(log):
    return sorted(
        (item.library, item.operation, item.kind and item.kind.name, item.size_bytes)
        for line in log.lines
        for item in line.findings
    )


@pytest.mark.parametrize(
    ("name", "kind", "operation"),
    [
        ("astype", "Convert", lambda a: a.astype(np.float32)),
        ("astype", "Convert", lambda a: a.astype("f4" if a.ndim else str(a), order="C")),
        ("astype", "Convert", lambda a: (a if a.ndim else None).astype(a.size and "f4")),
        ("astype", "Convert", lambda a: a.astype(*["f4"], **{"order": "C"})),
        ("asarray", "Convert", lambda a: np.asarray(a, dtype=np.int16)),
        ("array", "Convert", lambda a: np.array(a, np.float32)),
        ("array", "Pack", lambda a: np.array(a, order="F")),
        ("pad", "Convert", lambda a: np.pad(a, 2)),
        ("copy", "Pack", lambda a: a.copy()),
        ("copy", "Pack", lambda a: np.copy(a)),
        ("copy", "Pack", lambda a: a.view(Subclass).copied_by_super()),
        ("deepcopy", "Pack", lambda a: copy.deepcopy(a)),
        ("array", "Pack", lambda a: np.array(a)),
        ("ascontiguousarray", "Pack", lambda a: np.ascontiguousarray(a[::-1])),
        ("ascontiguousarray", "Pack", lambda a: renamed(a[::-1])),
        ("reshape", "Pack", lambda a: a.T.reshape([size for size in (3, -1) if size])),
        ("reshape", "Pack", lambda a: np.reshape(a.T, -1)),
        ("flatten", "Pack", lambda a: a.flatten()),
        ("stack", "Pack", lambda a: np.stack([a, a])),
        ("concatenate", "Pack", lambda a: np.concatenate([a, a])),
        ("index", "Pack", lambda a: a[..., [2, 1, 0]]),
    ],
)
def test_a_numpy_copy_is_named_and_sized_even_once_the_line_is_hot(name, kind, operation):
    with audit() as log:
        for _ in range(80):
            result = operation(FRAME)
    assert not np.shares_memory(result, FRAME)
    assert found(log) == [("numpy", name, kind, 80 * result.nbytes)]
    assert log.lines[0].findings[0].calls == 80


@pytest.mark.parametrize(
    "operation",
    [
        lambda a: a.astype(np.uint8, copy=False),
        lambda a: np.ascontiguousarray(np.asarray(a)),
        lambda a: a.reshape(-1, 3).ravel(),
        lambda a: np.flip(a.transpose(2, 0, 1))[None, ::2],
        lambda a: np.broadcast_to(a, (5, *a.shape)),
        lambda a: cv2.line(a[10:50, 20:90], (-9, -9), (-8, -8), 0),
    ],
)
def test_a_view_is_not_listed(operation):
    with audit(min_bytes=0) as log:
        result = operation(FRAME)
    assert np.shares_memory(result, FRAME)
    assert log.lines == []


def test_new_data_is_not_listed(tmp_path):
    path, generator = str(tmp_path / "frame.png"), np.random.default_rng(0)
    cv2.imwrite(path, FRAME)
    np.save(tmp_path / "frame.npy", FRAME)
    with audit() as log:
        made = [np.zeros(10**5), np.empty(10**5), np.full(10**5, 7), np.ones_like(FRAME)]
        made += [np.random.rand(10**5), generator.integers(0, 9, 10**5), list(range(10**5))]
        made += np.meshgrid(np.arange(300), np.arange(200))
        made += [cv2.imread(path), np.load(tmp_path / "frame.npy"), Image.open(path).load()]
    assert log.lines == []


def test_arithmetic_is_marked_as_an_allocation_and_kept_out_of_the_copies():
    with audit() as log:
        scaled = FRAME / 255.0
        blurred = cv2.blur(FRAME, (3, 3))
    assert found(log) == [
        ("numpy", "divide", None, scaled.nbytes),
        ("opencv", "blur", None, blurred.nbytes),
    ]
    assert (log.bytes_copied, log.traces) == (0, [])
    assert log.bytes_allocated == scaled.nbytes + blurred.nbytes
    assert "~1.4 MB" in log.report()


def test_each_audit_applies_its_own_threshold():
    with audit(min_bytes=1001) as coarse, audit(min_bytes=1000) as fine:
        FRAME.ravel()[:999].copy()
        FRAME.ravel()[:1000].copy()
        FRAME.ravel()[:1001].copy()
    assert (coarse.bytes_copied, fine.bytes_copied) == (1001, 2001)


def test_code_with_no_source_is_still_named():
    with audit() as log:
        exec("FRAME.astype('f4')")
    assert found(log) == [("numpy", "astype", "Convert", FRAME.size * 4)]
    assert log.lines[0].file == "<string>"


@pytest.mark.parametrize(
    "view",
    [FRAME[::-1], FRAME[..., ::-1], FRAME[:, ::2], FRAME[..., 0], FRAME.transpose(1, 0, 2)],
)
def test_opencvs_silent_copy_of_an_input_is_told_from_its_output(view):
    with audit() as log:
        result = cv2.resize(view, view.shape[1::-1])
    assert found(log) == [
        ("opencv", "resize", "Convert", result.nbytes),
        ("opencv", "resize (input)", "Pack", view.nbytes),
    ]


@pytest.mark.parametrize("view", [FRAME, FRAME[10:190, 20:280], FRAME[::2]])
def test_an_input_that_opencv_takes_in_place_is_not_blamed(view):
    with audit() as log:
        result = cv2.cvtColor(view, cv2.COLOR_BGR2GRAY)
    assert found(log) == [("opencv", "cvtColor", "Convert", result.nbytes)]


def test_opencv_counts_a_kept_buffer_and_every_output():
    kept = np.empty_like(FRAME)
    with audit() as log:
        assert cv2.cvtColor(FRAME, cv2.COLOR_BGR2RGB, dst=kept) is kept
        cv2.split(FRAME)
    assert found(log) == [
        ("opencv", "cvtColor", "Convert", FRAME.nbytes),
        ("opencv", "split", "Pack", FRAME.nbytes),
    ]


def test_an_opencv_function_imported_before_the_block_is_seen():
    with audit() as log:
        imported_early(FRAME, cv2.COLOR_BGR2RGB)
    assert found(log) == [("opencv", "cvtColor", "Convert", FRAME.nbytes)]


def test_opencv_functions_behave_as_before_inside_the_block():
    original = cv2.flip
    with audit():

        class Holder:
            flip = cv2.flip

        assert np.array_equal(Holder().flip(FRAME, 0), FRAME[::-1])
        assert (cv2.flip.__name__, cv2.flip.__doc__) == ("flip", original.__doc__)
        stored = pickle.dumps(cv2.flip)
        with pytest.raises(cv2.error):
            cv2.flip("no array", 0)
    assert pickle.loads(stored) is original


@pytest.mark.parametrize(
    ("name", "kind", "size", "operation"),
    [
        ("convert", "Convert", 60_000, lambda image: image.convert("L")),
        ("convert", "Pack", 240_000, lambda image: image.convert("RGB")),
        ("resize", "Convert", 4 * 50 * 40, lambda image: image.resize((50, 40))),
        ("crop", "Pack", 4 * 10 * 20, lambda image: image.crop((0, 0, 10, 20))),
        ("split", "Pack", 180_000, lambda image: image.split()),
        ("mirror", "Pack", 240_000, lambda image: ImageOps.mirror(image)),
        ("to array", "Pack", 180_000, lambda image: np.asarray(image)),
        ("fromarray", "Pack", 240_000, lambda image: Image.fromarray(FRAME)),
        ("paste", "Pack", 240_000, lambda image: Image.new("RGB", (400, 400)).paste(image)),
        ("paste", "Pack", 4 * 10 * 20, lambda image: Image.new("RGB", (10, 20)).paste(image)),
    ],
)
def test_a_pillow_copy_is_listed_once(name, kind, size, operation):
    image = Image.fromarray(FRAME)
    with audit() as log:
        operation(image)
    assert found(log) == [("pillow", name, kind, size)]


def test_an_image_that_borrows_an_array_or_is_filled_is_not_listed():
    gray, canvas = np.zeros((200, 300), np.uint8), Image.new("RGB", (300, 200))
    with audit() as log:
        image = Image.fromarray(gray)
        canvas.paste("red", (0, 0, 300, 200))
    gray[0, 0] = 9
    assert image.getpixel((0, 0)) == 9
    assert log.lines == []


@pytest.mark.parametrize(
    ("view", "stored"), [(FRAME[..., ::-1], 240_000), (FRAME[:, :100], 80_000), (FRAME[..., 0], 0)]
)
def test_pillows_silent_copy_of_a_strided_array_is_listed(view, stored):
    with audit() as log:
        image = Image.fromarray(view)
    assert np.array_equal(image, view)
    unpacked = [("pillow", "fromarray", "Pack", stored)] if stored else []
    assert found(log) == [*unpacked, ("pillow", "fromarray (input)", "Pack", view.nbytes)]
    assert log.lines[0].advice == ""
