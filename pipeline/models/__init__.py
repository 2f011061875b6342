"""Building models, and reading checkpoints, inputs and image folders."""
