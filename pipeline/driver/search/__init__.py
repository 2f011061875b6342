"""The search of `optimize`, which decides from the results so far which job to run next. It runs nothing itself."""
