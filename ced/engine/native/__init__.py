"""The engine for a CPU: arithmetic in C, and every decision in Python."""
