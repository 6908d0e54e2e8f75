"""Make the media in neat_bridge/samples. Needs av, pillow and scikit-image."""

import math
from pathlib import Path

import av
import skimage.data
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc
from PIL import Image

SAMPLES = Path(__file__).resolve().parent.parent / "neat_bridge" / "samples"
WIDTH, HEIGHT, FPS, FRAMES = 1280, 720, 30, 60
# FFmpeg's AVCOL_SPC_BT709; PyAV's Colorspace numbers are swscale's, which are another list.
MATRIX_BT709 = 1


def panned(photo: Image.Image, progress: float) -> Image.Image:
    """Return the 16:9 window at `progress` (0 to 1) along the photo's diagonal."""
    width = photo.width * 0.85
    height = width * HEIGHT / WIDTH
    eased = (1 - math.cos(math.pi * progress)) / 2
    left, top = eased * (photo.width - width), eased * (photo.height - height)
    window = (left, top, left + width, top + height)
    return photo.resize((WIDTH, HEIGHT), Image.Resampling.LANCZOS, box=window)


def write_clip(photo: Image.Image, path: Path) -> None:
    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", FPS, options={"crf": "21", "preset": "slow"})
        stream.width, stream.height, stream.pix_fmt = WIDTH, HEIGHT, "yuv420p"
        codec = stream.codec_context
        codec.colorspace, codec.color_range = MATRIX_BT709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        for index in range(FRAMES):
            frame = av.VideoFrame.from_image(panned(photo, index / (FRAMES - 1))).reformat(
                format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


if __name__ == "__main__":
    write_clip(Image.fromarray(skimage.data.coffee()), SAMPLES / "coffee.mp4")
    Image.fromarray(skimage.data.chelsea()).save(SAMPLES / "chelsea.jpg", quality=92)
