"""Text: tokens, words and scripts, numerals, dictation, and the output formats."""
