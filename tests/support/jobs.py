"""Small models and settings, for jobs that run inside the test's own process."""

import pkgutil
import runpy
from dataclasses import replace

import msgspec
import torch
from torch import nn

from pipeline.core.settings import Settings
from pipeline.core.settings.sections import DataSettings, MeasureSettings
from pipeline.models.sources import forget_imports
from pipeline.workload import Workload

BRIEF = MeasureSettings(max_seconds=0.05)


def settings_with(options=None, **changes):
    defaults = {"device": "cpu", "allocator": "system", "batch_size": 2, "measure": BRIEF}
    settings = Settings(**(defaults | changes))
    stage = {name: config | (options or {}).get(name, {}) for name, config in settings.stage.items()}
    return replace(settings, stage=stage | {"timing_audit": stage["timing_audit"] | {"matmul_size": 128}})


def small_net(classes=10):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, classes),
    ).eval()


def workload_of(model, shape=(3, 16, 16), batch_size=1):
    def make_inputs(size):
        return torch.randn(size, *shape, generator=torch.Generator().manual_seed(0))

    model = model.eval().requires_grad_(False)
    return Workload(model=model, inputs=make_inputs(batch_size), make_inputs=make_inputs, batch_size=batch_size)


def measured(settings, folder=None):
    from pipeline.worker.job import run_job

    forget_imports()  # as in a process of its own
    with torch.no_grad():  # a job switches gradients off for its process, and this one goes on
        return run_job(settings, folder)


def scored(settings):
    """What checking and scoring a job come to, without its timing."""
    from pipeline.worker.preflight import check_cell
    from pipeline.worker.steps.chain import reference_of, run_stages
    from pipeline.worker.steps.quality import quality

    forget_imports()
    with torch.no_grad():
        check_cell(settings, False)
        chain = dict(run_stages(settings))
        return quality(chain["setup"], [*chain.values()][-1], reference_of(chain, settings), settings, "")


def settings_in(folder, model, data=(), **changes):
    """Of a Hugging Face model's folder, or of a `model=` value, with paths that start from `folder`."""
    model = model if isinstance(model, str) else f"hf/{model}"
    return settings_with(model=model, data=DataSettings(**dict(data)), start_folder=str(folder), **changes)


def export_here(settings, job, folder):
    """Export a job's measurement without leaving this process, but for the check. Returns the manifest's part."""
    from pipeline.core.results.result import Environment
    from pipeline.driver.study.jobs import Job, make_result
    from pipeline.export.folder import write_checked_model

    folder.mkdir(parents=True)
    about = Job(sweep="s", index=0, name="job", cell=None, experiment="e", settings=settings)
    result = make_result(about, "done", None, 0, Environment(settings.plain(), {}, {}), job)
    with torch.no_grad():
        contents, check = write_checked_model(result, folder, lambda name, *args: pkgutil.resolve_name(name)(*args))
    return msgspec.to_builtins(contents) | {"check": check}


def exported(settings, folder):
    """A job's measurement, its export's manifest, and the names in that export's load.py."""
    job = measured(settings)
    return job, export_here(settings, job, folder), runpy.run_path(str(folder / "load.py"))
