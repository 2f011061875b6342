"""The stages, one in each file. A stage returns a new workload and leaves the one that it was given untouched."""
