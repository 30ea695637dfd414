"""Key terms: leaning towards their tokens, and writing them as the user did."""
