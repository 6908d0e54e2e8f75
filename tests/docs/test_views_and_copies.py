"""Run every row of the table of views and copies."""

import ctypes
import pickle
from pathlib import Path

import av
import cv2
import jax
import numpy as np
import pytest
import torch
from PIL import Image
from support.bridge import noise, records, yuv_planes
from support.dlpack_versions import NUMPY_1_0, TORCH_1_0

import neat_bridge as nb
from neat_bridge import Tensor

PAGE = Path(__file__).parents[2] / "docs" / "concepts" / "views-and-copies.md"
ROWS = [
    [cell.strip().replace("`", "") for cell in line.split("|")[1:-1]]
    for line in PAGE.read_text(encoding="utf-8").splitlines()
    if line.startswith("|") and not line.startswith(("|--", "| source"))
]


def frame():
    return Tensor.from_cv_mat(noise(6, 8, 3)).clone()


def gst_sample():
    import gi

    gi.require_version("Gst", "1.0")
    from gi.repository import Gst

    Gst.init(None)
    caps = Gst.Caps.from_string("video/x-raw,format=BGR,width=8,height=6")
    return Gst.Sample.new(Gst.Buffer.new_wrapped(bytes(144)), caps, None, None)


def out_of_band(tensor):
    buffers = []
    pickle.dumps(tensor, 5, buffer_callback=buffers.append)
    return np.frombuffer(buffers[0], np.uint8)


SOURCES = {
    "OpenCV frame": lambda: noise(6, 8, 3),
    "flipped or cropped ndarray": lambda: noise(6, 8)[::-1, 2:],
    "big-endian ndarray": lambda: noise(6, 8, dtype=">u2"),
    "I420 Mat with padded rows": lambda: noise(6, 12)[:, :8],
    "cv2.UMat": lambda: cv2.UMat(noise(6, 8)),
    "torch tensor": lambda: torch.ones(6, 8).T,
    "conjugated torch tensor": lambda: torch.ones(3, dtype=torch.complex64).conj(),
    "torch tensor that needs grad": lambda: torch.ones(3, requires_grad=True),
    "JAX array": lambda: jax.numpy.ones(3),
    "PyAV frame": lambda: av.VideoFrame(8, 6, "yuv420p"),
    "GStreamer sample": gst_sample,
    "PIL image": lambda: Image.new("RGB", (8, 6)),
    "strided Tensor": lambda: frame()[::-2, ::3],
    "read-only Tensor": lambda: Tensor.from_cv_mat_view(frame().to_numpy()),
    "cropped Tensor": lambda: frame().crop(1, 1, 5, 5),
    "bfloat16 Tensor": lambda: frame().to("bfloat16"),
    "int64 Tensor": lambda: frame().to("int64"),
    "flipped Tensor": lambda: frame()[::-1],
    "misaligned Tensor": lambda: frame().view(-1)[1:9].view("float32"),
    "Tensor that the library allocated": frame,
    "contiguous Tensor": frame,
    "CHW view of a frame": lambda: frame().to_layout("chw"),
    "planar BGR Tensor": lambda: frame().to_layout("chw").contiguous(),
    "grey Tensor": lambda: frame().to_format("gray8"),
    "decoded frame": lambda: Tensor.from_av(av.VideoFrame(8, 6, "yuv420p")),
    "RGB Tensor": lambda: frame().to_format("rgb"),
    "NV12 Tensor": lambda: frame().to_format("nv12"),
    "NV12 Tensor with planes apart": lambda: Tensor.from_planes(
        "nv12", *yuv_planes("nv12", 6, 8)[1]
    ),
    "Tensor on another device": lambda: frame().cvu(),
}
DESTINATIONS = {
    "torch.from_dlpack": torch.from_dlpack,
    "jax.dlpack.from_dlpack": jax.dlpack.from_dlpack,
    "legacy DLPack": lambda tensor: torch.from_dlpack(tensor.__dlpack__()),
    'to_cv_mat("nv12")': lambda tensor: tensor.to_cv_mat("nv12"),
    "pickle protocol 5": out_of_band,
}


def send(name, source, destination):
    way = DESTINATIONS.get(destination) or getattr(Tensor, destination)
    return way(source, "i420") if name.startswith("I420") else way(source)


def address(value):
    """Where the first element lies, as the value's own library tells; None if it will not."""
    if isinstance(value, Tensor):
        dense = value.plane_tensor("y") if value.planes else value
        return dense.storage.data and dense.storage.data + dense.byte_offset
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    if isinstance(value, torch.Tensor):
        return value.data_ptr()
    if isinstance(value, jax.Array):
        return value.unsafe_buffer_pointer()
    if isinstance(value, av.VideoFrame):
        return value.planes[0].buffer_ptr
    return None


def marked(row):
    marks = [pytest.mark.gstreamer] if "GStreamer" in row[0] else []
    return pytest.param(*row[:3], marks=marks, id=f"{row[0]} to {row[1]}")


@pytest.mark.parametrize(("name", "destination", "kind"), [marked(r) for r in ROWS if len(r) == 4])
def test_each_way_has_the_kind_that_the_table_gives(name, destination, kind):
    source = SOURCES[name]()
    if (name, destination) == ("read-only Tensor", "torch.from_dlpack"):
        kind = kind if NUMPY_1_0 and TORCH_1_0 else "Pack"
    with records(kind):
        result = send(name, source, destination)
    if name == "GStreamer sample":
        ctypes.memset(address(result), 9, 1)
        assert source.get_buffer().extract_dup(0, 1) == b"\x09"
    elif isinstance(result, Image.Image):
        before = result.tobytes()
        ctypes.memset(address(source), ctypes.string_at(address(source), 1)[0] ^ 255, 1)
        assert (result.tobytes() != before) == (kind == "View")
    else:
        assert (address(result) == address(source)) == (kind == "View")


@pytest.mark.parametrize(("name", "destination", "instead"), [r for r in ROWS if len(r) == 3])
def test_each_refused_way_is_refused_with_the_tables_remedy(name, destination, instead):
    with pytest.raises(nb.ExchangeError) as caught:
        send(name, SOURCES[name](), destination)
    assert instead.split()[0].rstrip(",").replace('"', "'") in str(caught.value)
