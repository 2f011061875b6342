"""A libcuda.so.1 that answers only the first two questions, and notes that it was asked."""

import os
import subprocess

SOURCE = """
#include <stdio.h>
static void note(void) { fclose(fopen(ASKED, "a")); }
int cuInit(unsigned flags) { note(); return STATUS; }
int cuDriverGetVersion(int *version) { note(); *version = VERSION; return 0; }
"""


def with_stub_driver(folder, version, status=0):
    """An environment in which it is the driver. It makes the file `asked` in the folder."""
    defines = [f"-DVERSION={version}", f"-DSTATUS={status}", f'-DASKED="{folder / "asked"}"']
    build = ["gcc", "-shared", "-fPIC", "-xc", "-", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1"]
    subprocess.run([*build, *defines], input=SOURCE, text=True, check=True)
    return {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"} | {"LD_LIBRARY_PATH": str(folder)}
