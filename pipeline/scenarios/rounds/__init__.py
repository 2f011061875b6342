"""One call after another, with all workloads taking turns in the same rounds."""
