"""Tokens, words and scripts, and the forms in which a transcript is written."""
