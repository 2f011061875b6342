"""What a search needs to know of a model and its data before the first trial."""

from dataclasses import dataclass

from pipeline.core.results.metrics import Metric


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The sizes and times of a model and its data. The times are rough, and serve only to plan a search."""

    build_seconds: float
    # The unoptimised model takes this long to answer one sample.
    sample_seconds: float
    threads: int
    calibration_samples: int
    eval_samples: int
    # `data.evaluate` takes this long on the unoptimised model.
    own_evaluation_seconds: float
    # A job that is scored in full will have these metrics of quality.
    metrics: list[Metric]
    # These three are shares of the prunable weights.
    convolution_share: float
    feedforward_share: float
    block_share: float
    # A sample is then a whole answer.
    generates: bool = False


@dataclass(frozen=True)
class Refusal:
    """Why a runtime cannot do what a trial would ask of it."""

    message: str
    is_not_installed: bool
