"""One file for each task: what a model is for, and how its answers are scored."""
