import gc
import io

import numpy as np
import pytest
from PIL import Image

import neat_bridge as nb
from neat_bridge.interop import pillow

KEPT = ["L", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N"]
CONVERTED = {"1": "L", "LA": "RGBA", "La": "RGBA", "PA": "RGBA", "RGBa": "RGBA"}
CONVERTED |= dict.fromkeys(["P", "CMYK", "YCbCr", "HSV", "LAB"], "RGB")
FORMATS = {"L": "gray8", "RGB": "rgb", "RGBA": "rgba"}
HAS_ARROW = hasattr(Image.Image, "__arrow_c_array__")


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
    assert (view is not None) == HAS_ARROW
    if view is not None:
        image.putpixel((2, 1), (9, 8, 7))
        expected = np.asarray(image)
        image.close()
        del image
        gc.collect()
        overwriters = [Image.new("RGB", (37, 21), "white") for _ in range(8)]
        assert np.array_equal(view.array(), expected), overwriters


def test_padded_rows_are_not_misread():
    earlier = Image.core.get_alignment()
    Image.core.set_alignment(64)
    try:
        image = noise("RGB")
        assert np.array_equal(imported(image)[0].to_numpy(), np.asarray(image))
    finally:
        Image.core.set_alignment(earlier)
    assert np.array_equal(imported(image)[0].to_numpy(), np.asarray(image))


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
