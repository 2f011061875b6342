"""The model in eval mode with one seeded random input, on the CPU."""

from pipeline.data.synthetic import DEFAULT_SHAPE, own_inputs, random_inputs
from pipeline.models.build import build_model
from pipeline.settings import Settings
from pipeline.workload import Workload


def setup(workload: None, settings: Settings) -> Workload:
    """Build `model`, load `weights`, and make a batch of one."""
    model, source = build_model(settings.model_settings, settings.project)
    if settings.inputs:
        timed = own_inputs(settings.inputs, settings.seed, settings.project)
    else:
        timed = random_inputs(settings.input_shape or source.input_shape or DEFAULT_SHAPE, settings.seed)
    built = Workload(model=model, inputs=timed.example(1), make_inputs=timed.example, source=source)
    facts = {
        "checkpoint_sha256": source.checkpoint_sha256,
        "code_sha256": source.code_digest,
        "model_input_shape": source.input_shape and str(list(source.input_shape)),
    }
    built = built.noting(facts={name: str(value) for name, value in facts.items() if value})
    if source.pickled_class:
        built = built.noting(f"The checkpoint is a whole {source.pickled_class}, and was measured in place of model.")
    return built
