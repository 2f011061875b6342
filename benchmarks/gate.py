"""Is the gate right beside a busy neighbour? Twenty unchanged commits, and twenty that do 10% more work."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.neighbour import neighbour
from benchmarks.product import sweep
from benchmarks.table import Targets

TRIALS = 20
NET = """
import torch

class Net(torch.nn.Conv2d):
    input_shape = (64, 40, 40)

    def __init__(self):
        super().__init__(64, 64, 3, padding=1)

    def forward(self, x):
        for _ in range({times}):
            y = super().forward(x)
        return y
"""


def main() -> int:
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder, neighbour():
        for name, times in (("main", 20), ("unchanged", 20), ("slower", 22)):
            Path(folder, name).mkdir()
            Path(folder, name, "net.py").write_text(NET.format(times=times))
        common = ("baseline.model=main/net.py:Net", "device=cpu", "batch_size=1", f"repeat=range({TRIALS})")
        for name, wanted in (("unchanged", "pass"), ("slower", "regression")):
            gates = Counter(result.gate for result in sweep(folder, f"model={name}/net.py:Net", *common))
            measured = ", ".join(f"{count} {gate}" for gate, count in gates.most_common())
            targets.add(f"{TRIALS} {name} commits", measured, f"at least 19 {wanted}", gates[wanted] >= 19)
    return targets.report()


if __name__ == "__main__":
    sys.exit(main())
