"""Every output gives the same winner and figures, from one stored decision."""

import csv
import html
import io
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from pipeline.core.errors import UserError
from pipeline.core.results.formatting import number
from pipeline.core.results.result_file import write_result
from pipeline.driver.decision.decide import decide
from pipeline.driver.decision.limits import Limits
from pipeline.driver.decision.record import write_decision
from pipeline.driver.report.advice import decision_json, print_advice
from pipeline.driver.report.files import write_report
from pipeline.driver.report.lookup import result_named
from pipeline.driver.report.search import print_search
from pipeline.driver.report.terminal import print_results
from pipeline.driver.tracking.commands import export_commands
from tests.decision.test_rules import JOBS, sweep_of
from tests.support.commands import SMALL, results_in, unwrapped
from tests.support.results import INT8, decided, paired, race_of, too_busy, top1
from tests.support.sweeps import one_machine

# The third class is told by an input a thousand times smaller than another, which int8 therefore rounds away.
SENSORS = """
import torch

class Net(torch.nn.Module):
    input_shape = (8,)
    def __init__(self):
        super().__init__()
        self.hidden, self.head = torch.nn.Linear(8, 64, bias=False), torch.nn.Linear(64, 3, bias=False)
        with torch.no_grad():
            self.hidden.weight.zero_()[:2, 0] = torch.tensor([1.0, -1.0])
            self.hidden.weight[2, 1] = 1
            self.head.weight.zero_()[:, :3] = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0.99, 0.99, 30]])
    def forward(self, x):
        return self.head(self.hidden(x).relu())

def samples(count, seed):
    torch.manual_seed(seed)
    x, y = torch.zeros(count, 8), torch.arange(count) % 2
    x[:, 0] = (500 + 500 * torch.rand(count)) * (1 - 2 * y)
    x[149::150, 1], y[149::150] = 1, 2
    return torch.utils.data.TensorDataset(x, y)

def many(): return samples(1500, 0)
def calibration(): return samples(100, 1)
def partly_calibration(): return torch.utils.data.ConcatDataset([calibration(), samples(40, 2)])
"""


def printed(show, *arguments):
    console = Console(width=200, file=io.StringIO())
    show(console, *arguments)
    return unwrapped(console.file.getvalue())


@settings(derandomize=True, deadline=None, max_examples=15)
@given(JOBS, st.floats(0.7, 1.5), st.booleans(), st.booleans())
def test_all_outputs_agree_on_the_winner_and_its_figures(tmp_path_factory, jobs, race_load, is_lone, has_busy_job):
    results = sweep_of(jobs)
    races = [race_of([(r, race_load * r.final.latency_ms.estimate) for r in results[1:4]], confirms=True)]
    if has_busy_job:
        results[-1] = too_busy(results[-1])
    sweep = decided(results[1:2]) if is_lone else decided(results, races)
    (told,) = decision_json(sweep, ["s1"], {result.id: result.id for result in results})["machines"]
    page, table, markdown, _ = write_report(sweep, "Sweep", tmp_path_factory.mktemp("all"), export_commands(None, {}))
    said = [told["answer"], *told["caveats"]]
    advice = printed(print_advice, sweep, sweep.decision.machines[0])
    for text in (printed(print_results, sweep), printed(print_search, sweep), advice, markdown.read_text()):
        assert all(sentence in text for sentence in said)

    card = html.unescape(re.search("<article.*?</article>", page.read_text(), re.DOTALL)[0])
    latency_ms, name = told["best"]["latency_ms"]["estimate"], told["best"]["name"]
    assert all(words in card for words in (f"Ship {name}<", f">{number(latency_ms)} ms<", *told["caveats"]))
    (row,) = (row for row in csv.DictReader(table.read_text().splitlines()) if row["decision"] == "ship")
    assert (row["name"], row["decision.reason"]) == (name, told["answer"])
    assert float(row["adjusted.latency_ms"]) == pytest.approx(latency_ms)


def test_later_commands_show_the_stored_decision_unless_they_are_given_other_limits(cli, store, folder):
    results = [paired("eager"), paired("int8", gain=3, index=1, settings=INT8, figures=top1(40, 0, 2000))]
    for result in results:
        (place := folder / "multirun/s1" / str(result.index)).mkdir(parents=True)
        write_result(result, place)
    write_decision(replace(decide(results, limits=Limits(max_drop={"*": 3})), sweep="s1"), folder / "multirun/s1")
    assert cli("sync", "multirun/s1/0", "multirun/s1/1").returncode == 0

    assert all("Ship int8" in cli(command).stdout for command in ("recommend", "report"))
    assert [run.info.run_name for run in store.search({"decision": "ship"})] == ["int8"]
    assert "Ship int8" in store.search({"kind": "summary"})[0].data.tags["mlflow.note.content"]
    stricter = cli("recommend", "--max-drop", "1").stdout
    assert "Ship eager" in stricter and re.search(r"export \w{32} --max-drop 1\n", stricter)
    assert "Ship eager" in cli("report", "--max-drop", "1").stdout
    assert cli("sync", ".").returncode == 0 and "Ship int8" in cli("recommend").stdout

    next(folder.glob("mlartifacts/**/decision.json")).write_text("{")
    assert "Run sync" in cli("recommend").stderr and cli("recommend", "--max-drop", "3").returncode == 0
    assert cli("sync", "multirun").returncode == 0 and "Ship int8" in cli("recommend").stdout


@pytest.mark.parametrize(
    "name",
    [
        "batch_size=8 prune=0 runtime=openvino precision=int8",
        "batch_size=8 runtime=openvino precision=int8",
        "precision=int8 runtime=openvino batch_size=8",
        "batch 8, openvino int8",
        "Batch 8, OpenVINO int8 *",
        "8 openvino int8",
    ],
)
def test_a_job_is_found_by_any_name_that_is_shown(name):
    found = result_named(name, decided(one_machine()), {})
    assert found.name == "batch_size=8 prune=0 runtime=openvino precision=int8"


@pytest.mark.parametrize(("name", "listed"), [("openvino int8", 2), ("tensorrt", 9)])
def test_a_name_that_fits_none_or_several_gets_the_list(name, listed):
    with pytest.raises(UserError) as error:
        result_named(name, decided(one_machine()), {})
    assert str(error.value).count("\n  'batch") == listed


def test_a_model_that_lost_a_class_is_named_by_nothing_and_its_export_says_so(cli, store, folder):
    (folder / "net.py").write_text(SENSORS)
    data = ("data.eval=net.py:many", "data.calibration=net.py:calibration")
    done = cli("model=net.py:Net", *data, "batch_size=2", "runtime=onnxruntime", "precision=int8", *SMALL)
    assert "it loses class 2 (right answers fell from 10 to 0)" in unwrapped(done.stdout)
    assert "Ship" not in done.stdout
    assert results_in(folder)[0].figures["top1_drop"] < 1
    assert (cli("recommend").returncode, cli("export").returncode) == (3, 3)

    (run,) = store.search({"decision": "rejected"})
    done = cli("export", run.info.run_id, "--register", "sensors", "--json")
    assert json.loads(done.stdout)["manifest"]["fit_to_ship"] is False and "class 2" in done.stderr
    assert store.client.get_model_version("sensors", 1).tags["fit_to_ship"] == "false"
    told = json.loads(cli("recommend", "--max-drop", "none", "--json").stdout)["machines"][0]
    manifest = json.loads(cli("export", "--max-drop", "none", "--output", "anyway", "--json").stdout)["manifest"]
    assert manifest["fit_to_ship"] and manifest["decision"]["answer"] == told["answer"]
    assert manifest["figures"]["adjusted.latency_ms"] == pytest.approx(told["best"]["latency_ms"]["estimate"])


@pytest.mark.parametrize(("evaluated", "unseen"), [("partly_calibration", 40), ("calibration", None)])
def test_only_samples_that_no_fit_has_seen_are_scored(cli, folder, evaluated, unseen):
    (folder / "net.py").write_text(SENSORS)
    data = (f"data.eval=net.py:{evaluated}", "data.calibration=net.py:calibration", "tracking.enabled=false")
    done = cli("-m", "model=net.py:Net", *data, "batch_size=2", "runtime=onnxruntime", "precision=fp32,int8", *SMALL)
    fp32, int8 = results_in(folder)
    assert (fp32.figures["eval_images"], int8.figures.get("eval_images")) == (100 + (unseen or 0), unseen)
    assert "Ship precision=fp32" in done.stdout


def test_a_job_that_met_a_busy_machine_is_run_again_on_resuming(cli, store, folder):
    (folder / "net.py").write_text(SENSORS)
    words = ("-m", "model=net.py:Net", "batch_size=1,2", *SMALL)
    assert cli(*words, "tracking.enabled=false").returncode == 0
    second = results_in(folder)[1]
    timings = {name: replace(timing, undisturbed_latency_ms=None) for name, timing in too_busy(second).timings.items()}
    write_result(replace(second, timings=timings), next(folder.glob("multirun/*/1")))
    next(folder.glob("multirun/*/decision.json")).unlink()
    assert cli("sync", "multirun").returncode == 0 and len(store.search({"decision": "unmeasured"})) == 1
    assert "1 of 2 jobs are finished" in cli(*words, "resume=true").stderr
    assert "too busy" not in cli("recommend").stdout
