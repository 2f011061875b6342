"""Real LoadGen runs on models whose service time is known."""

import json
import math
import threading
import time
from pathlib import Path

import pytest
import torch
from torch import nn

from pipeline.core.errors import UserError
from pipeline.scenarios.rounds.together import Rounds
from pipeline.scenarios.server.batcher import Batcher
from pipeline.scenarios.server.loadgen import RunPlan, run_load
from pipeline.scenarios.server.model_server import ModelServer
from pipeline.stages.runtime import runtime
from tests.support.commands import SMALL, results_in, unwrapped
from tests.support.jobs import BRIEF, exported, measured, settings_in, settings_with, workload_of

SLEEPING = """
import time, torch
class Net(torch.nn.Module):
    input_shape = (4,)
    def forward(self, x):
        time.sleep(0.002)
        return x
"""


class Sleeping(nn.Module):
    def __init__(self, seconds=0.0, fails_at=math.inf):
        super().__init__()
        self.seconds, self.calls_left = seconds, fails_at

    def forward(self, x):
        self.calls_left -= 1
        if self.calls_left < 0:
            raise ValueError("a planted fault")
        time.sleep(self.seconds)
        return 2 * x


def server_of(model, batch_size=1, streams=1):
    workload = workload_of(model, (1,), batch_size).replace(streams=streams)
    return ModelServer(workload, [torch.tensor([[float(n)]]) for n in range(100)])


def load(rate, requests=459, limit_ms=5000, most_in_flight=10_000):
    return RunPlan(
        rate=rate,
        requests=requests,
        limit_ms=limit_ms,
        seed=0,
        most_in_flight=most_in_flight,
        most_left_waiting=math.inf,
    )


def test_every_request_gets_its_own_answer_once():
    answered = []
    batcher = Batcher(
        server_of(Sleeping(0.001), 7, 3), lambda ids, answers: answered.extend(zip(ids, answers, strict=True))
    )
    batcher.submit(range(1000, 1100), range(100))
    batcher.close(math.inf)
    batcher.serve()
    assert sorted((id_, float(answer[0])) for id_, answer in answered) == [(1000 + n, 2 * n) for n in range(100)]
    assert max(batcher.batch_sizes) == 7


@pytest.mark.parametrize("engine", ["eager", "onnxruntime", "openvino"])
def test_texts_of_many_lengths_get_the_answers_that_they_get_alone(engine, tiny, folder):
    from pipeline.data.kinds import open_dataset
    from pipeline.scenarios.server.samples import real_samples
    from pipeline.worker.steps.chain import run_stages

    (folder / "texts.txt").write_text(
        "".join("a good film " * (1 + n % 5) + "bad " * (n % 3) + "\n" for n in range(12))
    )
    settings = settings_in(folder, tiny("sentiment"), {"eval": "texts.txt"}, runtime=engine, streams=2, batch_size=4)
    with torch.no_grad():
        chain = dict(run_stages(settings))
    final, setup = chain["runtime"], chain["setup"]
    samples = real_samples(final, open_dataset("data.eval", "texts.txt", setup, settings.data, settings.project))
    with final.active():
        server = ModelServer(final, samples)
        batches = [[(3 * stream + n) % 12 for n in range(size)] for stream, size in enumerate((4, 3))]
        answers = server.streams.each(lambda stream: server.answer(stream, batches[stream]))
        for indices, rows in zip(batches, answers, strict=True):
            alone = [setup.bind(samples[index])().logits for index in indices]
            torch.testing.assert_close([row[0] for row in rows], alone, rtol=1e-3, atol=1e-5)


def test_latency_includes_the_wait_and_our_bound_agrees_with_loadgen(folder):
    (folder / "audit.config").write_text("*.*.min_query_count = 5\n*.*.max_query_count = 5\n")
    # All arrive within a few milliseconds, so the last has waited for the others.
    for limit_ms, valid in ((60_000, True), (300, False)):
        run = run_load(server_of(Sleeping(0.001)), load(100_000, 662, limit_ms))
        assert (run.requests, run.valid, run.holds(limit_ms)) == (662, valid, valid)
        assert run.latency_p99_ms > 600 and run.latency_mean_ms > 300


@pytest.mark.parametrize(
    ("requests", "late", "valid"), [(458, 0, False), (459, 0, True), (661, 1, False), (662, 1, True)]
)
def test_how_many_late_requests_the_bound_allows(requests, late, valid):
    from pipeline.core.stats.location import percentile_bound

    bound = percentile_bound([1] * (requests - late) + [9] * late, 99)
    assert (bound == 1) == valid  # the counts are those of LoadGen's early stopping


def test_an_overloaded_run_is_cut_short():
    run = run_load(server_of(Sleeping(0.05)), load(2000, 40_000, most_in_flight=200))
    assert run.overloaded and not run.valid and run.requests < 1000


@pytest.mark.parametrize("streams", [1, 2])
def test_a_fault_of_the_model_is_raised_and_hangs_nothing(streams):
    with pytest.raises(ValueError, match="planted"):
        run_load(server_of(Sleeping(fails_at=20), streams=streams), load(1000, most_in_flight=50))
    assert run_load(server_of(Sleeping()), load(5000)).valid


def test_streams_run_at_once_and_count_towards_throughput():
    meeting = threading.Barrier(3, timeout=20)

    class Meeting(nn.Module):
        def forward(self, x):
            time.sleep(0.02)
            return x

    alone = workload_of(Meeting(), (1,))
    three = alone.replace(streams=3)
    rounds = Rounds([alone, three], BRIEF)
    rounds.run((alone, three))
    assert rounds.speedup(alone, three).estimate > 1.5 and len(rounds.timing(three).bursts_ms) >= 7
    assert 75 < rounds.timing(three).throughput.estimate <= 150
    assert sorted(rounds.record_of(three).call.streams.each(lambda _: meeting.wait())) == [0, 1, 2]


def test_a_model_that_mixes_calls_up_is_refused():
    class Remembering(nn.Module):
        def forward(self, x):
            self.last = x
            time.sleep(0.01)
            return self.last + 0

    with pytest.raises(UserError, match="answers change"):
        runtime(workload_of(Remembering(), (4,)), settings_with(streams=2))


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])
def test_an_export_can_be_called_from_its_streams_at_once(engine, folder):
    from concurrent.futures import ThreadPoolExecutor

    (folder / "net.py").write_text("import torch\ndef build():\n    return torch.nn.Linear(64, 64)\n")
    settings = settings_in(folder, "net.py:build", input_shape=(64,), runtime=engine, streams=2)
    predict = exported(settings, folder / "out")[2]["load"]()
    inputs = [torch.randn(2, 64).numpy() for _ in range(200)]
    with ThreadPoolExecutor(2) as threads:
        torch.testing.assert_close(list(threads.map(predict, inputs)), list(map(predict, inputs)))


def test_a_limit_below_one_call_holds_no_rate(folder):
    (folder / "net.py").write_text(SLEEPING)
    job = measured(settings_in(folder, "net.py:Net", scenario="server", rate="max", latency_limit_ms=1))
    assert job.facts["server.valid"] == "false" and "server.max_rate" not in job.figures
    assert "a lone request takes" in " ".join(job.notes)


def test_from_a_sweep_to_an_export(cli, store, folder):
    (folder / "net.py").write_text(SLEEPING)
    keys = ("model=net.py:Net", *SMALL, "scenario=server", "rate=900", "latency_limit_ms=500")
    done = cli("-m", *keys, "batch_size=1,16", "measure.max_seconds=0.5")
    # A call takes 2 ms, so 900 a second need batches.
    assert done.returncode == 0 and "Ship batch_size=16: with batches of up to 16" in unwrapped(done.stdout)
    single, batched = results_in(folder)
    assert (single.facts["server.valid"], batched.facts["server.valid"]) == ("false", "true")
    assert batched.figures["server.mean_batch"] > 1 and 900 <= batched.figures["server.max_rate"] < 8000
    reference = (Path(__file__).parents[2] / "docs/reference.md").read_text()
    assert all(f"`{name}`" in reference for name in (*batched.figures, *batched.facts) if name.startswith("server."))

    best = json.loads(cli("recommend", "--rate", 450, "--max-latency-ms", 500, "--json").stdout)["machines"][0]["best"]
    assert best["server"]["headroom"] == pytest.approx(batched.figures["server.max_rate"] / 450)
    assert cli("recommend", "--rate", 100_000).returncode == 3
    server = json.loads(cli("export", best["run_id"], "--json").stdout)["manifest"]["server"]
    assert (server["largest_batch"], server["streams"], server["rate"], server["valid"]) == (16, 1, 900, True)


def test_optimize_holds_a_rate(cli, folder):
    (folder / "net.py").write_text(SLEEPING)
    keys = ("model=net.py:Net", *SMALL, "tracking.enabled=false", "runtime=eager", "precision=default", "threads=1")
    done = cli("optimize", *keys, "batch_size=1,16", "--rate", 900, "--max-latency-ms", 500, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    told = json.loads(done.stdout)
    assert (
        told["machines"][0]["best"]["server"]["largest_batch"]
        == told["export"]["manifest"]["server"]["largest_batch"]
        == 16
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("scenario=server", "needs a rate"),
        ("rate=50", "does nothing without scenario=server"),
        ("scenario=server rate=max", "latency_limit_ms=100"),
        ("scenario=server rate=0.01", "take about 45,900 s"),
        ("scenario=server rate=-1", "must be above 0"),
        ("scenario=server rate=fast", "is not a rate"),
        ("streams=0", "must be above 0"),
        ("optimize --rate 50", "--max-latency-ms"),
        ("optimize --rate 0.1 --max-latency-ms 100", "no time to search"),
        ("optimize rate=50", "--rate 50"),
    ],
)
def test_wrong_settings_are_refused_at_once(cli, words, message):
    done = cli(*words.split())
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])
def test_a_batching_servers_memory_counts_the_copy_for_other_batch_sizes(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(
        f"pipeline.runtimes.{'onnx.engine' if engine == 'onnxruntime' else 'openvino.runtime'}.footprint_bytes", copies
    )
    source, asked = workload_of(nn.Linear(4, 4), (4,), 2), {"runtime": engine, "cache_folder": str(tmp_path)}
    server = {"scenario": "server", "rate": 100.0}
    assert [runtime(source, settings_with(**asked, **more)).engine.peak_bytes() for more in ({}, server)] == [1, 2]


def copies(load, device):
    return len([call() for call in load()])
