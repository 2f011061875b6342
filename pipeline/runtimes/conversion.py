"""Telling a model that an engine cannot take from a fault."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipeline import progress
from pipeline.errors import Unsupported, UserError, is_out_of_memory, one_line


@contextmanager
def converting(label: str) -> Iterator[None]:
    """A model that an engine cannot take is a reason to skip the job."""
    progress.report(label)
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError | OSError) or is_out_of_memory(error):
            raise
        cause = error
        while isinstance(cause.__cause__, Exception):  # the outer messages only say that something failed
            cause = cause.__cause__
        raise Unsupported(f"This model fails at {label} ({one_line(cause)}). Try another runtime.") from error
