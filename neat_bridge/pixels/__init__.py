"""Passes over pixels: the C++ kernels, the PyTorch fallback, and the choice between the two."""
