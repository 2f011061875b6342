"""Deciding which job to run next, from the results so far. It runs nothing itself."""
