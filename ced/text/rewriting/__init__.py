"""Rewriting committed text, for dictation, replacements, fillers and the profanity filter."""
