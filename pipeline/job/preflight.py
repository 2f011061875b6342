"""The checks that need torch, made on every cell before the first one runs."""

from pipeline.job.chain import resolve_stage
from pipeline.job.process import device_of
from pipeline.models.build import check_model_name
from pipeline.settings import Settings


def check_cells(cells: list[Settings], on_this_machine: bool) -> None:
    for settings in cells:
        check_model_name(settings.model)
        for name in settings.stages:
            resolve_stage(name, settings)
        if on_this_machine:
            device_of(settings)
