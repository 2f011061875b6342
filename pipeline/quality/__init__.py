"""Tasks: putting data through a workload, and scoring its answers."""
