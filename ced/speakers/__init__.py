"""Who spoke: which audio to ask a speaker model about, and the voices that its answers gather into."""
