"""Frames between OpenCV, NumPy and PyTorch with no hidden copy."""
