"""Our latency beside torch.utils.benchmark's, on one model and by turns. It runs in a worker."""

from statistics import median

from torch.utils.benchmark import Timer

from pipeline.core.settings import Settings
from pipeline.core.settings.sections import MeasureSettings
from pipeline.measure.machine.device_lock import device_to_itself
from pipeline.scenarios.rounds.together import Rounds
from pipeline.worker.steps.chain import final_workload
from pipeline.worker.steps.environment import prepare_process

TURNS = 5


def latencies_ms(device: str) -> tuple[float, float, str]:
    """Ours, the peer's, and our clock. The peer's calls overlap, so the batch must keep a GPU busier than Python."""
    model = {"model": "resnet18", "batch_size": 1} if device == "cpu" else {"model": "resnet50", "batch_size": 128}
    settings, _ = prepare_process(Settings(device=device, **model))
    workload, ours, theirs = final_workload(settings), [], []
    with device_to_itself(workload.device):
        for _ in range(TURNS):
            rounds = Rounds([workload], MeasureSettings(max_seconds=1, threshold=1e-9))
            rounds.run()
            ours.append(rounds.timing(workload).latency_ms.estimate)
            with workload.active():
                timer = Timer("call()", globals={"call": workload.bind()}, num_threads=settings.threads)
                theirs.append(1000 * timer.blocked_autorange(min_run_time=1).median)
    return median(ours), median(theirs), rounds.clock(workload.device).name
