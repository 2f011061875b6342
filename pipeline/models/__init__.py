"""Building models, loading checkpoints and users' code, and counting what a model holds."""
