"""One file a pruning method, and the ways to recover accuracy."""
