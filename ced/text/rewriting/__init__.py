"""Rewriting committed text, for dictation, replacements, fillers and the profanity filter.

`phrases.py` says what to rewrite, `editor.py` rewrites one growing text, and `stage.py` applies that to
events.
"""
