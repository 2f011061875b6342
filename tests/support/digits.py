"""The example network, trained on scikit-learn's digits."""

import shutil
import subprocess
import sys
from pathlib import Path

from pipeline.core.settings.sections import DataSettings
from tests.support.commands import SMALL
from tests.support.jobs import settings_with

EXAMPLE = Path(__file__).parents[2] / "examples/digits"


class Digits:
    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
        printed = subprocess.check_output([sys.executable, "train.py"], cwd=folder, text=True)
        self.top1 = float(printed.split()[-1])  # worked out by the training script, not by the product
        self.model = (f"model={folder}/net.py:Net", f"weights={folder}/net.pt", *SMALL)
        self.transform = f"data.transform={folder}/net.py:transform"
        self.arguments = (
            *self.model,
            self.transform,
            f"data.eval={folder}/eval",
            f"data.calibration={folder}/calibration",
        )

    def settings(self, cache, data=(), **changes):
        folders = {"eval": "eval", "calibration": "calibration", "transform": "net.py:transform"}
        defaults = {"model": "net.py:Net", "weights": "net.pt", "batch_size": 32}
        return settings_with(
            start_folder=str(self.folder),
            cache_folder=str(cache),
            data=DataSettings(**(folders | dict(data))),
            **(defaults | changes),
        )
