import threading

import psutil
import pytest
from support.clips import write_clip


@pytest.fixture(params=["opencv", "av"])
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Frames 0 to 39."""
    return write_clip(tmp_path_factory.mktemp("capture") / "clip.mp4", range(40))


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Seven clips of different lengths. Frame n of video v shows the number 20 v + n."""
    folder = tmp_path_factory.mktemp("videos")
    return [write_clip(folder / f"{v}.mp4", range(20 * v, 20 * v + 4 + v)) for v in range(7)]


@pytest.fixture
def leftovers():
    """Return a function that lists the capture threads and the video files still open."""

    def find():
        threads = [t.name for t in threading.enumerate() if t.name == "neat_bridge.Capture"]
        files = [f.path for f in psutil.Process().open_files()]
        return threads + [path for path in files if path.endswith((".mp4", ".mkv", ".avi", ".ts"))]

    return find
