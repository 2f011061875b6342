"""Drivers and GPUs that this build of PyTorch cannot use."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from pipeline.core.errors import UserError, is_out_of_memory
from pipeline.measure.machine import cuda_support
from pipeline.measure.machine.hardware import as_first_gpu
from tests.support.commands import UNTRACKED, faulty, results_in, run, unwrapped
from tests.support.stub_driver import with_stub_driver

built_for_cuda_13 = pytest.mark.skipif(not (torch.version.cuda or "").startswith("13"), reason="another build of torch")


@built_for_cuda_13
def test_an_old_driver_is_refused_and_the_cpu_is_not_measured_in_its_place(folder):
    environment = with_stub_driver(folder, 12040)
    for words in ([*(word for word in faulty() if word != "device=cpu"), UNTRACKED], ["doctor"]):
        done = run(*words, env=environment)
        assert (done.returncode, results_in(folder)) == (2, [])
        assert "supports CUDA 12.4" in unwrapped(done.stderr) and "whl/cu126" in done.stderr


@built_for_cuda_13
def test_the_fork_server_never_starts_cuda(folder):
    script = (
        "import os, pipeline.worker.preload_hf, torch; assert not os.path.exists('asked'), 'an import started CUDA';"
        "torch.cuda.is_available(); assert os.path.exists('asked'), 'the stub cannot tell'"
    )
    subprocess.run([sys.executable, "-c", script], env=with_stub_driver(folder, 13000), check=True)


@pytest.mark.parametrize(
    ("version", "status", "visible", "said"),
    [
        (13000, 100, None, None),  # a driver, and no GPU
        (12040, 0, "", None),
        (11080, 0, None, "update the driver$"),
        (13000, 803, None, "cuInit returned 803"),
    ],
)
def test_only_a_gpu_that_is_there_and_wanted_is_missed(monkeypatch, version, status, visible, said):
    def get_version(pointer):
        pointer._obj.value = version

    driver = SimpleNamespace(cuInit=lambda flags: status, cuDriverGetVersion=get_version)
    monkeypatch.setattr(cuda_support.ctypes, "CDLL", lambda name: driver)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(os, "environ", {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    if said is None:
        assert cuda_support.refuse_unusable_driver() is None
    else:
        with pytest.raises(UserError, match=said):
            cuda_support.refuse_unusable_driver()


@pytest.mark.parametrize(
    ("capability", "more", "said"),
    [((7, 0), [], "cu126"), ((8, 9), [], None), ((12, 0), [], "a later CUDA"), ((12, 0), ["compute_90"], None)],
)
def test_a_gpu_without_kernels_is_refused(monkeypatch, capability, more, said):
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_86", "sm_90a", "sm_100", *more])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Card")
    if said is None:
        assert cuda_support.refuse_missing_kernels(torch.device("cuda:0")) is None
    else:
        with pytest.raises(UserError, match=said):
            cuda_support.refuse_missing_kernels(torch.device("cuda:0"))


@pytest.mark.parametrize(
    ("before", "device", "after"), [(None, "cuda:1", "1"), ("GPU-a,GPU-b", "cuda:1", "GPU-b"), ("3,2", "cuda:0", "3,2")]
)
def test_an_export_is_made_for_the_first_visible_gpu(monkeypatch, before, device, after):
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": before} if before else {})
    assert (as_first_gpu(device), os.environ["CUDA_VISIBLE_DEVICES"]) == ("cuda:0", after)


@pytest.mark.parametrize(
    "words",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "CUDA failure 2: out of memory ; GPU=0",
    ],
)
def test_cudas_words_for_out_of_memory_are_known(words):
    assert is_out_of_memory(RuntimeError(words)) and not is_out_of_memory(RuntimeError("an illegal memory access"))
