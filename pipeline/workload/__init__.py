"""What stages pass on: a model with its inputs, and whatever runs in its place."""

from pipeline.workload.workload import CPU, Workload, on_device

__all__ = ["CPU", "Workload", "on_device"]
