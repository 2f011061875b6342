"""The entry point of `python -m pipeline`."""

import gc
import sys

from pipeline.driver.cli.main import main

if __name__ == "__main__":
    # Garbage collection during imports and at exit would take much of a short command's time, so the driver does little
    # of it. Workers keep Python's defaults.
    gc.set_threshold(50_000)
    code = main(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
