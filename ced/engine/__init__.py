"""Runs the network and owns the caches. Nothing above this package touches a tensor library."""
