"""Pruning with the recovery that was asked for, done once for each distinct model."""

import copy
import time
from dataclasses import replace
from pathlib import Path

import msgspec
import torch

from pipeline.core.cache import Cache, digest
from pipeline.core.errors import Unsupported
from pipeline.core.project import Project
from pipeline.core.settings.sections import FinetuneOptions
from pipeline.data.calibration import Calibration
from pipeline.models.code import code_digest, load_callable
from pipeline.models.identity import workload_digest
from pipeline.pruning.method import Method, Report
from pipeline.pruning.recovery.batchnorm import reestimate_batchnorm
from pipeline.pruning.recovery.finetune import finetune, refit
from pipeline.workload import Workload

_TRAIN_KEY = "stage.pruning.finetune.train"


def prune_and_recover(
    method: Method,
    recovery: str,
    calibration: Calibration,
    *,
    name: str,
    dense: Workload,
    project: Project,
    cache: Cache,
) -> Report:
    """Prune `method.model` in place, and recover it or load it from the cache.

    `name` is the method's name, and `dense` is the workload that the model is a copy of.
    """
    options = replace(method.options, finetune=FinetuneOptions()) if recovery == "batchnorm" else method.options
    own_train = options.finetune.train
    if recovery == "finetune" and not own_train and dense.source.probe.lists_its_samples:
        raise Unsupported(
            "This model returns a list of what it finds, which cannot be matched with the original's for distilling. "
            f"Use recovery=refit, or give your own training as {_TRAIN_KEY}."
        )
    # The device counts, since in the same seconds a GPU takes far more steps.
    source = (workload_digest(dense), calibration.key, dense.device.type)
    train_digest = own_train and code_digest(_TRAIN_KEY, own_train, project)
    key = (source, method.share, name, recovery, options, train_digest)
    shared = replace(cache, salt=digest(cache.salt, source))
    made_here = False

    def fill(entry: Path) -> None:
        nonlocal made_here
        start = time.monotonic()
        torch.manual_seed(calibration.seed)
        if recovery == "batchnorm":
            method.finish()
            reestimate_batchnorm(method.model, calibration)
        elif recovery == "refit":
            refit(method, dense.model, calibration, options.finetune, shared)
        elif own_train:
            train, folder = load_callable(_TRAIN_KEY, own_train, project)
            with folder.active():
                # The user's code gets a copy of the teacher, since it may change it.
                finetune(method, copy.deepcopy(dense.model), calibration, options.finetune, shared, train)
        else:
            finetune(method, dense.model, calibration, options.finetune, shared, None)
        method.report.figures["recovery.seconds"] = time.monotonic() - start
        torch.save(method.model.state_dict(), entry / "weights.pt")
        (entry / "report.json").write_bytes(msgspec.json.encode(method.report))
        made_here = True

    entry = cache.entry("recovered", key, fill)
    report = msgspec.json.decode((entry / "report.json").read_bytes(), type=Report)
    if not made_here:
        method.repeat(report)
        method.model.load_state_dict(torch.load(entry / "weights.pt", map_location="cpu", weights_only=True))
    report.facts["recovery.reused"] = "false" if made_here else "true"
    return report
