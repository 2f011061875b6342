"""The values of `prune_method`, and the analyses that they need."""
