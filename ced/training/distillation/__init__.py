"""One step of teaching the streaming student."""
