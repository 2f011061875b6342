"""The types and helpers that a plug-in builds on. docs/plugins.md shows how they fit together.

They need torch, so only workers import this file. The driver knows a plug-in by its entry point alone.
"""

from pipeline.cache import Cache
from pipeline.data.calibration import Calibration
from pipeline.engine import Engine, Loader
from pipeline.errors import Unsupported, UserError
from pipeline.model_info import Architecture, TaskTraits
from pipeline.models.identity import workload_digest
from pipeline.pruning.method import Method
from pipeline.quality.evaluation import Scores
from pipeline.quality.task import Task
from pipeline.results.metrics import Metric
from pipeline.runner import Session
from pipeline.runtimes.conversion import converting
from pipeline.runtimes.flat_model import FlatModel
from pipeline.runtimes.runtime import Runtime, Target
from pipeline.stats.bootstrap import Aggregate
from pipeline.tensors import Inputs, tensors_in, with_tensors
from pipeline.workload import Workload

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
