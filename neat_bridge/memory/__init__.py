"""Storage, mappings and device back ends."""
