"""Running out of file descriptors or memory gives an error that names the cause."""

import contextlib
import resource
import subprocess
import sys

import pytest
from PIL import Image
from support.bridge import needs_torch
from support.clips import picture

import neat_bridge as nb
from neat_bridge.cli import main

NAMED = r"ran out of file descriptors.*ulimit -n"


@contextlib.contextmanager
def no_descriptors():
    """No new descriptor can be had, whatever is closed meanwhile."""
    earlier = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, earlier)


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    path = tmp_path_factory.mktemp("huge") / "huge.png"
    Image.new("L", (8000, 8000)).save(path, compress_level=1)
    return path


def test_a_video_that_cannot_be_opened_is_not_blamed(clip, backend):
    nb.Capture(clip, backend).close()
    with pytest.raises(nb.SourceError, match=rf"clip\.mp4 {NAMED}"), no_descriptors():
        nb.Capture(clip, backend)


def test_numbered_images_do_not_just_end(tmp_path, backend):
    for number in range(30):
        Image.fromarray(picture(number)).save(tmp_path / f"{number}.png")
    with nb.Capture(tmp_path / "%d.png", backend, prefetch=0, threads=1) as frames:
        next(frames)
        with pytest.raises(nb.SourceError, match=NAMED), no_descriptors():
            list(frames)


def test_a_file_is_not_called_whole_unchecked(clip, backend):
    with nb.Capture(clip, backend, prefetch=0) as frames:
        next(frames)
        with pytest.raises(nb.SourceError, match=NAMED), no_descriptors():
            list(frames)


@needs_torch
def test_a_dataset_does_not_skip_sound_videos(videos, backend):
    dataset = nb.VideoDataset(videos, backend=backend, on_error="skip")
    next(iter(dataset))
    with pytest.raises(nb.SourceError, match=NAMED), no_descriptors():
        next(iter(dataset))
    with pytest.raises(nb.SourceError, match=NAMED), no_descriptors():
        nb.VideoDataset(videos)


@pytest.mark.parametrize("source", [nb.samples.photo_path(), nb.samples.clip_path()])
def test_the_command_names_the_cause(source, capsys):
    assert main(["run", source, "--frames", "1"]) == 0
    with no_descriptors():
        status = main(["run", source])
    assert status == 1
    assert "ran out of file descriptors" in capsys.readouterr().err


@pytest.mark.parametrize(
    "route",
    [
        "nb.Tensor.from_pil(Image.open(path))",
        "list(nb.Capture(path, 'opencv', 0, threads=1))",
        "list(nb.Capture(path, 'av', 0, threads=1))",
        "flat.to_pil()",
        "flat.to_av()",
    ],
)
def test_a_frame_too_large_for_memory_is_not_called_damaged(huge, route):
    # In a new process, whose heap has no freed memory to serve the frame from.
    script = f"""
import resource, sys, av, cv2, numpy, psutil, neat_bridge as nb
from PIL import Image
path, pixels = sys.argv[1], numpy.broadcast_to(numpy.uint8(0), (8000, 8000, 3))
flat = nb.Tensor.from_numpy(pixels, layout="hwc", fmt="rgb")
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (32 << 20), -1))
try:
    {route}
except nb.OutOfMemoryError:
    print("named")
"""
    done = subprocess.run([sys.executable, "-c", script, huge], capture_output=True, text=True)
    assert done.stdout == "named\n", done.stderr
