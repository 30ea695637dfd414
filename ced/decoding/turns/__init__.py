"""Whether a pause is the end of the speaker's turn."""
