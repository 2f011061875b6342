"""The types and helpers that a plug-in builds on. docs/plugins.md shows how they fit together.

They need torch, so only workers import this file. The driver knows a plug-in by its entry point alone.
"""

from pipeline.core.cache import Cache
from pipeline.core.errors import Unsupported, UserError
from pipeline.core.results.metrics import Metric
from pipeline.core.stats.bootstrap import Aggregate
from pipeline.data.calibration import Calibration
from pipeline.models.identity import workload_digest
from pipeline.pruning.method import Method
from pipeline.runtimes.conversion import converting
from pipeline.runtimes.flat_model import FlatModel
from pipeline.runtimes.runtime import Runtime, Target
from pipeline.tasks.common.evaluation import Scores
from pipeline.tasks.common.task import Task
from pipeline.workload import Workload
from pipeline.workload.engine import Engine, Loader
from pipeline.workload.model_info import Architecture, TaskTraits
from pipeline.workload.runner import Session
from pipeline.workload.tensors import Inputs, tensors_in, with_tensors

__all__ = [
    "Aggregate",
    "Architecture",
    "Cache",
    "Calibration",
    "Engine",
    "FlatModel",
    "Inputs",
    "Loader",
    "Method",
    "Metric",
    "Runtime",
    "Scores",
    "Session",
    "Target",
    "Task",
    "TaskTraits",
    "Unsupported",
    "UserError",
    "Workload",
    "converting",
    "tensors_in",
    "with_tensors",
    "workload_digest",
]
