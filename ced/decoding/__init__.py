"""From encoder states to committed words. Start at `live`."""
