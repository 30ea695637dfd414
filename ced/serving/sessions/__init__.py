"""One client's stream, whatever the protocol."""
