"""The model in eval mode with one seeded random input, on the CPU."""

import torch

from pipeline.cache import digest
from pipeline.data.synthetic import DEFAULT_SHAPE, Synthetic, own_inputs, random_inputs
from pipeline.identity import Identity
from pipeline.model_info import ModelInfo
from pipeline.models.build import build_model
from pipeline.models.identity import sketches, with_identity
from pipeline.models.probe import probed
from pipeline.models.sources import watching_sources
from pipeline.settings import Settings
from pipeline.tensors import bind_module, plain_values_in
from pipeline.workload import Workload


def setup(workload: None, settings: Settings) -> Workload:
    """Build `model`, load `weights`, make a batch of one, and probe the model with it."""

    def first_call(model: torch.nn.Module, info: ModelInfo) -> None:
        with info.scope(), torch.no_grad():
            bind_module(model, _inputs(settings, info, 0).example(1))()

    data = settings.data
    feeds_it_data = bool(data.eval or data.evaluate or data.calibration) or "runtime" in settings.active_stages
    with watching_sources(settings.project) as sources:
        model, info = build_model(settings.model_settings, settings.project, first_call)
        timed = _inputs(settings, info, settings.seed)
        built = Workload(model=model, inputs=timed.example(1), make_inputs=timed.example, source=info, notes=info.notes)
        # The same for every seed, so that jobs of any seed know the model by the same answer.
        question = _inputs(settings, info, 0).example(1)
        built, answer = probed(built, question, settings.seed, with_output_axes=feeds_it_data)
    hashes = {
        "code": sources.digest,
        "weights": digest(info.checkpoint_sha256, info.weights_key),
        "inputs": digest(plain_values_in(question)),
    }
    facts = {
        "checkpoint_sha256": info.checkpoint_sha256,
        "weights_key": info.weights_key,
        "code_sha256": info.code_digest,
        "model_input_shape": info.input_shape and str(list(info.input_shape)),
    }
    built = with_identity(built, Identity(hashes, {"model": sketches(answer)}))
    return built.noting(facts={name: str(value) for name, value in facts.items() if value})


def _inputs(settings: Settings, info: ModelInfo, seed: int) -> Synthetic:
    if settings.inputs:
        return own_inputs(settings.inputs, seed, settings.project)
    return random_inputs(settings.input_shape or info.input_shape or DEFAULT_SHAPE, seed)
