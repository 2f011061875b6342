"""The typed schema of conf/."""

from pipeline.settings.schema import (
    AuditOptions,
    FinetuneOptions,
    MeasureSettings,
    PruningOptions,
    Settings,
    TrackingSettings,
    flatten,
)

__all__ = [
    "AuditOptions",
    "FinetuneOptions",
    "MeasureSettings",
    "PruningOptions",
    "Settings",
    "TrackingSettings",
    "flatten",
]
