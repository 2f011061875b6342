"""What the fork server imports for jobs that convert their model, each of which would spend over a second on it."""

from contextlib import suppress

import pipeline.worker.preload  # noqa: F401
from pipeline.worker.importing import imports_for_all_workers

# The job that needs a library will say what is wrong with it.
with imports_for_all_workers(), suppress(Exception):
    import onnxscript.function_libs.torch_lib.ops  # noqa: F401
