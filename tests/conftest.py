import os
import signal

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# As the guide asks of a process that may read a video with OpenCV before its first Capture.
os.environ.setdefault("OPENCV_FFMPEG_READ_ATTEMPTS", "1000000000")
# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")
    if item.get_closest_marker("gstreamer"):
        try:
            import gi

            gi.require_versions({"Gst": "1.0", "GstVideo": "1.0"})
        except (ImportError, ValueError):
            # CI asks for these tests by name, so there they cannot skip.
            if "gstreamer" in item.config.option.markexpr:
                raise
            pytest.skip("needs GStreamer and PyGObject")
