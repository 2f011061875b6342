import pytest
import torch
from torch._subclasses import FakeTensorMode

from pipeline.core.errors import ModelFault, Unsupported
from pipeline.core.settings.sections import MeasureSettings
from pipeline.scenarios.rounds import together
from pipeline.stages import gpu_move
from pipeline.stages.batching import batching
from pipeline.stages.setup import setup
from pipeline.worker.job import run_job
from pipeline.worker.steps import measurement
from tests.support.jobs import settings_with, small_net, workload_of


def test_setup_is_seeded_and_ready_for_inference():
    first, again, other = (setup(None, settings_with(model="squeezenet1_1", seed=seed)) for seed in (0, 0, 1))
    weights = [next(workload.model.parameters()) for workload in (first, again, other)]
    assert torch.equal(weights[0], weights[1]) and not torch.equal(weights[0], weights[2])
    assert torch.equal(first.inputs, again.inputs) and first.inputs.shape == (1, 3, 224, 224)
    assert not first.model.training and not weights[0].requires_grad


def test_a_cpu_job_makes_no_cuda_call(monkeypatch, tmp_path):
    def refuse(*args, **kwargs):
        raise AssertionError("CUDA was called")

    for name in ("is_available", "synchronize", "Event", "device_count", "_lazy_init"):
        monkeypatch.setattr(torch.cuda, name, refuse)
    with torch.no_grad():
        job = run_job(settings_with(input_shape=(3, 32, 32), prune=0.5), tmp_path)
    assert {timing.clock for timing in job.timings.values()} == {"host"}
    assert not {"transfer_ms", "timing_audit.event_ms", "energy_per_sample_mj"} & set(job.figures)


def test_model_and_batch_land_on_the_same_gpu(monkeypatch):
    monkeypatch.setattr(gpu_move, "resolve_device", torch.device)
    settings = settings_with(device="cuda:1", batch_size=4, cudnn_benchmark=True)
    on_cpu = workload_of(small_net())
    a_copy = small_net()  # fake tensors cannot be deep-copied
    monkeypatch.setattr(gpu_move, "converted_copy", lambda *_: a_copy)
    monkeypatch.setattr(gpu_move, "check_room_on_gpu", lambda *_: None)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        moved = batching(gpu_move.gpu_move(on_cpu, settings), settings)
        outputs = moved.bind()()
    assert (str(outputs.device), outputs.shape) == ("cuda:1", (4, 10))
    assert moved.flags.cudnn_benchmark
    assert next(on_cpu.model.parameters()).device.type == "cpu"


def test_a_cuda_option_on_a_cpu_skips_the_job():
    with pytest.raises(Unsupported, match="needs a CUDA device"):
        gpu_move.gpu_move(workload_of(small_net()), settings_with(cudnn_benchmark=True))


@pytest.mark.parametrize(
    ("changes", "pooled", "seconds"),
    [
        ({}, False, 0.3),
        ({}, True, 0.1),
        ({"prune": 0.5}, True, 0.5),
        ({"prune": 0.5, "channels_last": True}, True, 1),
        ({"prune": 0.5, "prune_method": "channels"}, True, 1),
    ],
)
def test_a_job_with_little_to_resolve_gets_a_part_of_the_budget(monkeypatch, tmp_path, changes, pooled, seconds):
    budgets, run_rounds = [], together.run_rounds
    monkeypatch.setattr(together, "run_rounds", lambda *args: (budgets.append(args[2].max_seconds), run_rounds(*args)))
    settings = settings_with(input_shape=(3, 32, 32), measure=MeasureSettings(max_seconds=1), **changes)
    with torch.no_grad():
        run_job(settings, tmp_path, pooled=pooled)
    assert budgets == [seconds]


ONLY_ON_THE_DEVICE = """
import torch
class Net(torch.nn.Linear):
    input_shape = (4,)
    def __init__(self):
        super().__init__(4, 2)
    def forward(self, x):
        if not self.moved:
            raise RuntimeError("This kernel needs CUDA")
        return super().forward(x)
    moved = False
    def to(self, device):
        self.moved = True
        return self
"""


def test_a_model_that_fails_on_the_cpu_starts_on_the_device(monkeypatch, tmp_path):
    (tmp_path / "net.py").write_text(ONLY_ON_THE_DEVICE)
    settings, other = settings_with(model="net.py:Net", start_folder=str(tmp_path)), torch.device("cpu", 1)
    with pytest.raises(ModelFault, match="needs CUDA"):
        setup(None, settings)
    monkeypatch.setattr("pipeline.stages.setup.resolve_device", lambda name: other)
    built = setup(None, settings)
    assert (built.device, built.bind()().shape) == (other, (1, 2))


@pytest.mark.parametrize(("cpu_ms", "timed"), [(20, ["setup", "gpu_move"]), (2000, ["gpu_move"])])
def test_a_gpu_job_does_not_wait_for_a_slow_cpu(cuda, monkeypatch, cpu_ms, timed):
    monkeypatch.setattr(measurement, "diagnose", lambda measured, *_: measured)
    chain = {"setup": cuda.workload(cpu_ms, index=None, name="cpu"), "gpu_move": cuda.workload(5)}
    job = measurement.measure_together(chain, 0, settings_with(stages=("setup", "gpu_move")), "")
    assert [stage.name for stage in job.stages] == timed
    assert (cuda.log.count("cpu") == 1) == any("not timed on the CPU" in note for note in job.notes) == (cpu_ms > 1000)
