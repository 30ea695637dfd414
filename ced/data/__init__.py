"""Corpora, for evaluation and training alike."""
