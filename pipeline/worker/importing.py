"""Importing large libraries in the fork server."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def imports_for_all_workers() -> Iterator[None]:
    """Collect garbage seldom during the block's imports, and never collect their objects afterwards.

    Imports make many objects and little garbage.
    """
    usual = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
    # A collection in a worker would otherwise visit, and so copy, every page of these imports.
    gc.freeze()
