"""The typed schema of conf/."""

from pipeline.core.settings.schema import Settings, flatten

__all__ = ["Settings", "flatten"]
