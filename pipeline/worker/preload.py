"""What the fork server imports once for all workers. None of it starts CUDA or a thread pool."""

import gc
from importlib import import_module

import torchvision  # noqa: F401

import pipeline.worker.job  # noqa: F401
from pipeline import entry_points
from pipeline.settings.schema import STAGES

for stage in STAGES:
    import_module(f"pipeline.stages.{stage}")
for runtime in entry_points.built_in("runtime"):
    runtime.entry_point.load()

# A collection in a worker would otherwise visit, and so copy, every page of these imports.
gc.freeze()
