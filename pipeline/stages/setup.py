"""The model in eval mode with one seeded random input, on the CPU."""

from pipeline.data.synthetic import input_maker
from pipeline.models.build import build_model
from pipeline.settings import Settings
from pipeline.workload import Workload


def setup(workload: None, settings: Settings) -> Workload:
    model, source = build_model(settings)
    make_inputs = input_maker(settings, source)
    built = Workload(model=model, inputs=make_inputs(1), make_inputs=make_inputs, source=source)
    facts = {
        "checkpoint_sha256": source.checkpoint_sha256,
        "code_sha256": source.code_digest,
        "model_input_shape": source.input_shape and str(list(source.input_shape)),
    }
    built = built.noting(facts={name: str(value) for name, value in facts.items() if value})
    if source.pickled_class:
        built = built.noting(f"The checkpoint is a whole {source.pickled_class}, and was measured in place of model.")
    return built
