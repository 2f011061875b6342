"""A tiny model that misbehaves on request. Jobs load it as `model=faults.py:Net`."""

import ctypes
import os
import signal
import subprocess
import sys
import time
import weakref
from pathlib import Path

import torch

ALIVE = weakref.WeakSet()
LAUNCHER = os.getppid()


class Net(torch.nn.Linear):
    input_shape = (4,)

    def __init__(self, fault="none", at=2):
        super().__init__(4, 2)
        self.fault, self.at = fault, at

    def forward(self, x):
        ALIVE.add(self)
        if self.fault == "crowded" and len(ALIVE) > 1 and len(x) > 3:
            raise MemoryError
        if len(x) == self.at:
            _misbehave(self.fault)
        return super().forward(x)


def _misbehave(fault):
    if fault == "raise":
        raise ValueError("a planted fault")
    if fault == "segfault":
        ctypes.string_at(0)
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    # Once the launcher is dead, the parent is whoever adopts orphans: init, or the user's login manager.
    if fault == "kill_launcher" and os.getppid() == LAUNCHER:
        os.kill(LAUNCHER, signal.SIGKILL)
    if fault in ("hang", "wait") and not Path("go").exists():
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
        Path("hanging.tmp").write_text(f"{os.getpid()} {child.pid}")
        Path("hanging.tmp").rename("hanging")
        while fault == "wait" and not Path("go").exists():
            time.sleep(0.05)
        if fault == "hang":
            ctypes.PyDLL(None).sleep(300)  # in C, holding the GIL
