"""One thin adapter for each wire format."""
