"""The stage that changes nothing. Once the rounds are over, the job audits the clocks on this stage's workload."""

from typing import Any

from pipeline.workload import Workload


def timing_audit(workload: Workload, **options: Any) -> Workload:
    """Return the workload as it is."""
    # job/diagnosis.py reads the options, when it runs the audit.
    return workload
