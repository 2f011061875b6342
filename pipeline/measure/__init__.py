"""Clocks, the sampling loop, and every other figure that is measured in a worker."""
