"""The model in eval mode with one seeded random input, on the CPU."""

import torch

from pipeline.models.build import build_model
from pipeline.settings import Settings
from pipeline.workload import Workload


def setup(workload: None, settings: Settings) -> Workload:
    def make_inputs(batch_size: int) -> torch.Tensor:
        generator = torch.Generator().manual_seed(settings.seed)
        return torch.randn(batch_size, *(settings.input_shape or (3, 224, 224)), generator=generator)

    return Workload(model=build_model(settings), inputs=make_inputs(1), make_inputs=make_inputs)
