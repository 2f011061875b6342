"""The pruning methods, and the ways to recover accuracy after pruning."""
