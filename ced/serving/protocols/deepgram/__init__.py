"""Deepgram's live protocol, at /v1/listen."""
