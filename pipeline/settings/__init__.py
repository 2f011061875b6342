"""The typed schema of conf/."""

from pipeline.settings.schema import Settings, flatten

__all__ = ["Settings", "flatten"]
