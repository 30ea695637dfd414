"""From events to figures."""
