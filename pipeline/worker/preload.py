"""What the fork server imports once for all workers. None of it starts CUDA or a thread pool."""

from importlib import import_module

from pipeline.core import entry_points
from pipeline.core.settings.schema import STAGES
from pipeline.worker.importing import imports_for_all_workers

with imports_for_all_workers():
    import torchvision  # noqa: F401

    import pipeline.worker.job  # noqa: F401

    for stage in STAGES:
        import_module(f"pipeline.stages.{stage}")
    for runtime in entry_points.built_in("runtime"):
        runtime.entry_point.load()
