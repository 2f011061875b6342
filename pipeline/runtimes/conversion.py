"""Steps of every conversion: telling a model that an engine cannot take from a fault, and the first call."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.core import progress
from pipeline.core.errors import Unsupported, UserError, is_out_of_memory, one_line
from pipeline.measure.clocks import clock_for
from pipeline.workload import Workload
from pipeline.workload.flags import readable_switches

FIRST_CALL = "first_call_ms"


@contextmanager
def converting(label: str) -> Iterator[None]:
    """Report a step of a conversion, and turn its failure into Unsupported, so that the job is skipped.

    A UserError, an OSError or running out of memory is raised as it is.
    """
    progress.report(label)
    try:
        with readable_switches():
            yield
    except Exception as error:
        if isinstance(error, UserError | OSError) or is_out_of_memory(error):
            raise
        cause = error
        while isinstance(cause.__cause__, Exception):  # The outer messages only say that something failed.
            cause = cause.__cause__
        raise Unsupported(f"This model fails at {label} ({one_line(cause)}). Try another runtime.") from error


def with_first_call(workload: Workload) -> Workload:
    """Call a newly made workload once, and return it with that call's time noted. Later calls are warm."""
    with workload.active():
        first_call_ms = clock_for(workload.device, own_streams=True).time_ms(workload.bind())
        return workload.noting(figures={FIRST_CALL: first_call_ms})
