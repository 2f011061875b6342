"""What runs in a worker: one job from its settings to its measurement."""
