"""What a search needs to know of a model and its data before the first trial."""

from dataclasses import dataclass

from pipeline.core.results.metrics import Metric


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Its times are rough, and serve only to plan."""

    build_seconds: float
    sample_seconds: float  # for the unoptimised model to answer one
    threads: int
    calibration_samples: int
    eval_samples: int
    own_evaluation_seconds: float  # of `data.evaluate`, on the unoptimised model
    metrics: list[Metric]  # of quality, that a finalist will have
    convolution_share: float  # this and the next two are shares of the prunable weights
    feedforward_share: float
    block_share: float


@dataclass(frozen=True)
class Refusal:
    """Why a runtime cannot do what a trial would ask of it."""

    message: str
    is_not_installed: bool
