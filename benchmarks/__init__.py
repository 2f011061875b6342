"""The project's claims, measured. Run each on an otherwise idle machine: `make bench-NAME`."""

import pipeline  # noqa: F401  (switches the dependencies' telemetry off)
