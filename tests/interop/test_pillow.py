import gc
import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from support.bridge import needs_torch

import neat_bridge as nb
from neat_bridge.interop import pillow

KEPT = ["L", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N"]
CONVERTED = {"1": "L", "LA": "RGBA", "La": "RGBA", "PA": "RGBA", "RGBa": "RGBA"}
CONVERTED |= dict.fromkeys(["P", "CMYK", "YCbCr", "HSV", "LAB"], "RGB")
FORMATS = {"L": "gray8", "RGB": "rgb", "RGBA": "rgba"}


def noise(mode, size=(37, 21)):
    random = np.random.default_rng(0)
    length = len(Image.new(mode, size).tobytes())
    data = random.random(length // 4, np.float32).tobytes() if mode == "F" else random.bytes(length)
    image = Image.frombytes(mode, size, data)
    if mode in ("P", "PA"):
        image.putpalette(random.bytes(768))
    return image


def reopened(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return Image.open(file)


def imported(image):
    with nb.trace() as log:
        tensor = nb.Tensor.from_pil(image)
    (row,) = log.traces
    assert (row.stage, row.bytes_copied) == ("from_pil", tensor.nbytes)
    assert tensor.is_contiguous()
    assert not tensor.read_only
    return tensor, row.kind.label


def test_these_tests_cover_every_mode():
    assert {*KEPT, *CONVERTED, "RGBX"} == {mode for mode in Image.MODES if "BGR" not in mode}


@pytest.mark.parametrize("size", [(37, 21), (371, 211)])
@pytest.mark.parametrize("mode", KEPT)
def test_plain_modes_keep_their_values_in_one_pack(mode, size):
    image = noise(mode, size)
    tensor, kind = imported(image)
    assert (kind, tensor.fmt.label) == ("pack", FORMATS.get(mode, "gray8"))
    assert tensor.to_numpy().dtype.name == np.asarray(image).dtype.name
    assert np.array_equal(tensor.to_numpy(), np.asarray(image))


def test_rgbx_loses_only_its_padding():
    image = noise("RGBX")
    assert np.array_equal(imported(image)[0].to_numpy(), np.asarray(image)[..., :3])


@pytest.mark.parametrize(("mode", "target"), CONVERTED.items())
def test_other_modes_get_pillows_colours_in_one_convert(mode, target):
    image = noise(mode)
    tensor, kind = imported(image)
    straight = image.convert({"La": "LA", "RGBa": "RGBA"}.get(mode, mode))
    assert (kind, tensor.fmt.label, image.mode) == ("convert", FORMATS[target], mode)
    assert np.array_equal(tensor.to_numpy(), np.asarray(straight.convert(target)))
    assert np.array_equal(tensor.to_format("rgb").to_numpy(), np.asarray(straight.convert("RGB")))


def test_a_palettes_transparency_becomes_alpha():
    image = reopened(noise("P"), "PNG", transparency=bytes(range(256)))
    assert np.array_equal(imported(image)[0].to_numpy()[..., 3], np.asarray(image))


@needs_torch
def test_16_bit_data_is_never_scaled_as_8_bit():
    image = reopened(Image.fromarray(np.full((1, 1), 65535, np.uint16)), "PNG")
    result = nb.Preprocess(color="gray8")(nb.Tensor.from_pil(image))
    assert result.to_numpy().item() == pytest.approx(1.0)


def test_an_exif_orientation_is_left_unapplied_as_in_torchvision():
    exif = Image.Exif()
    exif[0x0112] = 6
    image = reopened(noise("RGB"), "JPEG", exif=exif)
    assert np.array_equal(imported(image)[0].to_numpy(), np.asarray(image))
    assert image.size == (37, 21)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_the_tensor_and_the_image_are_independent(mode):
    pixels = np.asarray(noise(mode)).copy()
    # Except for RGB, this image lies in the array's own memory.
    image = Image.fromarray(pixels)
    imported(image)[0].to_numpy()[:] = 0
    assert np.array_equal(np.asarray(image), np.asarray(noise(mode)))


def test_strict_refuses_the_copy():
    with nb.policy("strict"), pytest.raises(nb.ConversionError, match=r"from_pil.*Pack"):
        nb.Tensor.from_pil(noise("RGB"))


@pytest.mark.parametrize("size", [(0, 0), (3, 0), (1, 1), (1, 5), (2400, 1800)])
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_empty_thin_and_many_block_images_are_taken(mode, size):
    image = noise(mode, size) if all(size) else Image.new(mode, size)
    tensor, _ = imported(image)
    assert tensor.shape[:2] == size[::-1]
    assert tensor.to_numpy().tobytes() == (image.tobytes() if all(size) else b"")


def test_the_internal_view_shares_memory_and_outlives_the_image():
    image = noise("RGB")
    view = pillow.view(image)
    image.putpixel((2, 1), (9, 8, 7))
    expected = np.asarray(image)
    image.close()
    del image
    gc.collect()
    overwriters = [Image.new("RGB", (37, 21), "white") for _ in range(8)]
    assert np.array_equal(view.array(), expected), overwriters


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "P"])
@pytest.mark.parametrize(("made_under", "read_under"), [(64, 1), (64, 64), (1, 64)])
def test_padded_rows_are_not_misread(mode, made_under, read_under):
    earlier = Image.core.get_alignment()
    try:
        Image.core.set_alignment(made_under)
        image = noise(mode)
        Image.core.set_alignment(read_under)
        ours = imported(image)[0].to_format("rgb").to_numpy()
        direct = nb.Preprocess(dtype="uint8", layout="hwc")(image).to_numpy()
    finally:
        Image.core.set_alignment(earlier)
    assert np.array_equal(ours, np.asarray(image.convert("RGB")))
    assert np.array_equal(direct, ours)


def test_a_pillow_whose_header_is_unknown_costs_only_the_view(monkeypatch):
    monkeypatch.setattr(pillow, "_HEADERS", ())
    image = noise("RGB")
    assert pillow.view(image) is None
    assert np.array_equal(imported(image)[0].to_numpy(), np.asarray(image))


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "I;16B", "F", "P", "CMYK", "La", "1"])
def test_a_large_image_is_copied_once_and_no_more(mode):
    image, block = noise(mode, (1200, 1000)), Image.core.get_block_size()
    Image.core.set_block_size(1 << 19)
    tracemalloc.start()
    try:
        # In many blocks, as an image of over 16 MB is. A whole converted one would hold as many.
        image = image.copy()
        Image.core.reset_stats()
        tensor, _ = imported(image)
        (kept, peak), pillows = tracemalloc.get_traced_memory(), Image.core.get_stats()
    finally:
        tracemalloc.stop()
        Image.core.set_block_size(block)
    assert peak < kept + (1 << 20)
    assert pillows["allocated_blocks"] <= pillows["new_count"]
    straight = image.convert("LA") if mode == "La" else image
    expected = straight.convert(CONVERTED[mode]) if mode in CONVERTED else image
    assert np.array_equal(tensor.to_numpy(), np.asarray(expected))


@pytest.mark.parametrize(
    "data", [b"P5 1 1 65535\n\xff\xff", b"P5 1 1 1023\n\x03\xff", b"P2 1 1 4095\n4095\n"]
)
@needs_torch
def test_white_in_a_16_bit_pgm_is_one(data):
    image, pre = Image.open(io.BytesIO(data)), nb.Preprocess(color="gray8")
    assert image.mode == "I"
    assert pre(image).to_numpy().item() == pytest.approx(1.0)
    assert imported(image)[0].to_numpy().dtype == np.uint16
    image.putpixel((0, 0), 70000)
    assert imported(image)[0].to_numpy().item() == 70000


def test_a_truncated_file_is_named(tmp_path):
    path = tmp_path / "cut.jpg"
    noise("RGB", (200, 200)).save(path)
    path.write_bytes(path.read_bytes()[:2000])
    with Image.open(path) as image, pytest.raises(nb.SourceError, match=r"cut\.jpg.*truncated"):
        nb.Tensor.from_pil(image)


def test_a_closed_image_is_refused():
    with Image.open(nb.samples.photo_path()) as unread:
        pass
    closed = noise("RGB")
    closed.close()
    for image in (unread, closed):
        with pytest.raises(nb.SourceError, match="before closing it"):
            nb.Tensor.from_pil(image)


@pytest.mark.parametrize("value", [None, "photo.jpg", np.zeros((2, 2))])
def test_what_is_no_image_is_refused(value):
    with pytest.raises(nb.BridgeTypeError, match=type(value).__name__):
        nb.Tensor.from_pil(value)
