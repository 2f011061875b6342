"""The checks that need torch, made on every cell before the first one runs."""

from contextlib import suppress

import msgspec

from pipeline.cache import digest
from pipeline.errors import Unsupported
from pipeline.job.chain import apply_stage, resolve_stage
from pipeline.job.process import device_of
from pipeline.measure.accuracy import prepare_exam
from pipeline.measure.own_evaluation import load_evaluator
from pipeline.models import from_torchvision
from pipeline.models.build import is_torchvision
from pipeline.models.calibration import open_calibration
from pipeline.models.code import code_digest
from pipeline.models.fingerprint import tensors_digest, workload_digest
from pipeline.pruning.method import included_weights
from pipeline.settings import PruningOptions, Settings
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
    pruning = (
        msgspec.convert(settings.options("pruning"), PruningOptions)
        if "pruning" in settings.stages
        else PruningOptions()
    )
    is_plain = not (
        pruning.exclude
        or pruning.finetune.train
        or settings.weights
        or settings.model_args
        or settings.inputs
        or data != type(data)()
    )
    if is_plain and is_torchvision(settings.model) and resolve_stage("setup", settings).is_built_in:
        from_torchvision.check_name(settings.model)
        return []
    setup = apply_stage("setup", None, settings)
    content: list[object] = [workload_digest(setup)]
    included_weights(setup.model, pruning.exclude)
    if pruning.finetune.train:
        content.append(code_digest("stage.pruning.finetune.train", pruning.finetune.train, settings))
    if settings.inputs:
        content.append(tensors_digest(tensors_in(setup.make_inputs(2))))
    if data.evaluate:
        load_evaluator(settings)
        content.append(code_digest("data.evaluate", data.evaluate, settings))
    elif data.eval:
        exam = prepare_exam(setup, settings)
        content += [exam.images.digest, exam.preprocessor.key, None if exam.labels is None else exam.labels.tolist()]
    if data.calibration:
        calibration = open_calibration(setup, settings)
        next(calibration.once(1))
        content.append(calibration.key)
    return content
