"""The values of `recovery`: mending a pruned model on unlabelled samples."""
