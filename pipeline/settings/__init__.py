"""The typed schema of conf/."""

from pipeline.settings.schema import (
    AuditOptions,
    MeasureSettings,
    Settings,
    TrackingSettings,
    flatten,
)

__all__ = ["AuditOptions", "MeasureSettings", "Settings", "TrackingSettings", "flatten"]
