"""Engines, which run the network and own its caches. Decoding and streaming see only NumPy arrays."""
