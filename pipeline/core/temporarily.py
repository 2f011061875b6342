"""Changing something that belongs to the whole process, for the length of a `with` block."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def environment_variable(name: str, value: str) -> Iterator[None]:
    """Set the variable, and afterwards put back what it was."""
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


@contextmanager
def attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """Set the attribute, and afterwards put back what it was. This is for a library that offers no hook."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
