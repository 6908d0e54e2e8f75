"""Passes over pixels: the C++ kernels, their torch twin, and the choice between the two."""
