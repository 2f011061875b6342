"""One file a stage. A stage returns a new workload and leaves the one it was given untouched."""
