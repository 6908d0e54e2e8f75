"""Frame sources: files, cameras and streams, and a dataset over many of them."""

from neat_bridge.capture.loop import Capture

__all__ = ["Capture"]
