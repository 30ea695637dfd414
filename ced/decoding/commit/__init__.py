"""When a word is committed."""
