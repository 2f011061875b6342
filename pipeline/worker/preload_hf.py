"""What the fork server imports for a sweep of Hugging Face models, each of whose jobs would spend seconds on it."""

from contextlib import suppress

import pipeline.worker.preload  # noqa: F401
from pipeline.worker.importing import imports_for_all_workers

with imports_for_all_workers():
    with suppress(Exception):  # The job that needs a library will say what is wrong with it.
        from transformers import AutoConfig, AutoTokenizer, PreTrainedModel  # noqa: F401
    with suppress(Exception):
        import sentence_transformers  # noqa: F401
