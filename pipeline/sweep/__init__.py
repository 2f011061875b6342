"""The driver's side of running jobs: the grid, workers, failures and resuming."""
