"""Results in, decisions out."""
