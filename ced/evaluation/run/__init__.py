"""Playing clips to systems, and keeping what they said."""
