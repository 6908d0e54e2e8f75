"""Hugging Face's image processors."""
