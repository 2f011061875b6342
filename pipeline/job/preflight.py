"""The checks that need torch, made on every cell before the first one runs."""

from contextlib import suppress

from pipeline.cache import digest
from pipeline.errors import Unsupported
from pipeline.job.chain import apply_stage, resolve_stage
from pipeline.job.process import device_of
from pipeline.measure.accuracy import prepare_exam
from pipeline.measure.own_evaluation import load_evaluator
from pipeline.models import from_torchvision
from pipeline.models.build import is_torchvision
from pipeline.models.code import code_digest
from pipeline.models.fingerprint import tensors_digest, workload_digest
from pipeline.models.images import open_folder
from pipeline.models.preprocessing import preprocessor_for
from pipeline.settings import Settings
from pipeline.workload import tensors_in


def check_cell(settings: Settings, on_this_machine: bool) -> str | None:
    """Raises what is wrong. Returns a hash of the code, weights and data that the settings point to."""
    if on_this_machine:
        device_of(settings)
    stages = [resolve_stage(name, settings).code_digest for name in settings.stages]
    with suppress(Unsupported):  # the job will be skipped, and say why
        return digest(stages, _check_model(settings))
    return None


def _check_model(settings: Settings) -> list[object]:
    data = settings.data
    is_plain = not (settings.weights or settings.model_args or settings.inputs or data != type(data)())
    if is_plain and is_torchvision(settings.model) and resolve_stage("setup", settings).is_built_in:
        from_torchvision.check_name(settings.model)
        return []
    setup = apply_stage("setup", None, settings)
    content: list[object] = [workload_digest(setup)]
    if settings.inputs:
        content.append(tensors_digest(tensors_in(setup.make_inputs(2))))
    if data.evaluate:
        load_evaluator(settings)
        content.append(code_digest("data.evaluate", data.evaluate, settings))
    elif data.eval:
        exam = prepare_exam(setup, settings)
        content += [exam.images.digest, exam.preprocessor.key, None if exam.labels is None else exam.labels.tolist()]
    if data.calibration:
        images, preprocessor = (
            open_folder("data.calibration", data.calibration, settings),
            preprocessor_for(setup, settings),
        )
        next(images.batches(preprocessor, 1))
        content += [images.digest, preprocessor.key]
    return content
