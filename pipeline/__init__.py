"""Find the batch size, pruning, precision and runtime that a PyTorch model should ship with."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pipeline.core.telemetry import switch_telemetry_off

if TYPE_CHECKING:
    from pipeline.core.errors import Unsupported, UserError
    from pipeline.core.results.result import Result
    from pipeline.core.results.result_file import read_result
    from pipeline.core.settings import Settings
    from pipeline.core.stats.bootstrap import Aggregate
    from pipeline.workload import Workload

# Each release raises this, and heads its part of CHANGELOG.md with it.
__version__ = "0.2.0"
__all__ = ["Aggregate", "Result", "Settings", "Unsupported", "UserError", "Workload", "read_result"]

switch_telemetry_off()

# Names load on first use, because Workload needs torch and the driver must not import it.
_MODULES = {
    "Aggregate": "core.stats.bootstrap",
    "Result": "core.results.result",
    "Settings": "core.settings",
    "Unsupported": "core.errors",
    "UserError": "core.errors",
    "Workload": "workload",
    "read_result": "core.results.result_file",
}


def __getattr__(name: str) -> Any:
    """Import and return one of the public names."""
    if name not in _MODULES:
        raise AttributeError(f"module 'pipeline' has no attribute {name!r}")
    return getattr(import_module(f"pipeline.{_MODULES[name]}"), name)
