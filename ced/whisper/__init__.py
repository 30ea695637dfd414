"""Whisper's network, its masks, checkpoints, adapters and silence memory."""
