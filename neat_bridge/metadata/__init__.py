"""Frozen values: what a tensor is, with no memory behind it."""
