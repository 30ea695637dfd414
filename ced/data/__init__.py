"""Corpora for evaluation and training: reading them in many layouts, and adding word times."""
