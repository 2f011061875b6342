"""`optimize` as a user runs it."""

import json
import runpy
import signal
import subprocess

import pytest

from tests.support.commands import SMALL, UNTRACKED, command, faulty, results_in, unwrapped, wait_for
from tests.support.tiny_hf import is_positive, sentences, write_table

HANGING = """
import pathlib, time, torch
class Net(torch.nn.Linear):
    input_shape = (4,)
    def __init__(self):
        super().__init__(4, 4)
    def forward(self, x):
        if x.shape[0] == 7:
            pathlib.Path("hanging").touch()
            time.sleep(600)
        return super().forward(x)
"""


@pytest.fixture
def hanging(folder):
    (folder / "net.py").write_text(HANGING)
    return "model=net.py:Net", *SMALL


def test_a_text_model_goes_to_a_checked_export_and_every_trial_to_mlflow(cli, folder, store, tiny):
    write_table("eval.tsv", ["text", "label"], [(text, is_positive(text)) for text in sentences(60)])
    write_table("calibration.tsv", ["text"], [[text] for text in sentences(200, seed=1)])
    data = (f"model=hf/{tiny('sentiment')}", "data.eval=eval.tsv", "data.calibration=calibration.tsv")
    space = ("runtime=eager,onnxruntime", "quantization=static", "batch_size=1", "recovery=refit")
    done = cli("optimize", *data, *space, *SMALL, "--max-drop", "2", "--output", "shipped", "--json")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    ((machine,), manifest) = found["machines"], found["export"]["manifest"]
    assert machine["confirmed"] and manifest["run_id"] == machine["best"]["run_id"] and manifest["races"]
    assert machine["best"]["settings"]["runtime"] == "onnxruntime" and "Best so far" in done.stderr
    answers = runpy.run_path("shipped/load.py")["load"](raw=True)(sentences(60)).argmax(axis=1)
    accuracy = 100 * (answers == list(map(is_positive, sentences(60)))).mean()
    assert accuracy == pytest.approx(machine["best"]["top1"]["estimate"])

    runs = store.search({"kind": "job"})
    assert {run.info.run_id for run in runs} == {trial["run_id"] for trial in found["trials"]}
    assert [run.info.run_id for run in runs if "search.dropped" not in run.data.tags] == [manifest["run_id"]]
    assert {run.data.tags["search.stage"] for run in runs} >= {
        "exact conversions",
        "narrow precisions",
        "pruning level",
    }
    assert all(
        ("top1" in run.data.metrics) == (run.data.params["screening"] == "false") for run in runs if run.data.metrics
    )
    later = json.loads(cli("recommend", "--json").stdout)["machines"][0]
    assert len(names := [c["name"] for c in (later["best"], *later["ties"], *later["others"])]) == len(set(names))
    assert machine["answer"].split(":")[0] in next(folder.glob("multirun/*/report.md")).read_text()


def test_an_impossible_limit_exits_3_with_the_nearest_miss(cli, folder):
    keys = (*faulty(), UNTRACKED, "runtime=eager,cuda_graph", "batch_size=1,3")
    done = cli("optimize", *keys, "--max-latency-ms", "0.00001")
    assert "runtime=cuda_graph is not tried. runtime=cuda_graph needs a CUDA device" in unwrapped(done.stderr)
    assert done.returncode == 3 and "The nearest miss is batch_size=" in unwrapped(done.stdout)
    assert not (folder / "exports").exists()


def test_a_trial_that_the_users_stages_rule_out_costs_only_itself(cli):
    space = ("stages=[setup,batching]", "precision=default", "batch_size=1", "prune=0")
    done = cli("optimize", *faulty(), UNTRACKED, *space, "--max-latency-ms", "0")
    assert done.returncode == 3 and "needs the runtime stage" in done.stderr


def test_it_says_so_if_nothing_beats_the_original_and_ships_that(cli, folder):
    done = cli("optimize", *faulty(), UNTRACKED, "runtime=eager", "batch_size=1", "--output", "shipped")
    assert done.returncode == 0 and "Nothing within the limits is faster than the original" in done.stdout
    assert (folder / "shipped/load.py").exists() and "only exact conversions" in done.stderr


def test_a_trial_that_hangs_is_stopped_and_the_best_of_the_others_ships(cli, folder, hanging):
    space = ("runtime=eager", "precision=default", "batch_size=1,7")
    done = cli("optimize", *hanging, UNTRACKED, *space, "--minutes", "0.5", "--max-latency-ms", "50")
    assert done.returncode == 0 and "no more time" in results_in(folder)[-1].reason


def test_an_interrupt_keeps_the_best_so_far_and_resume_goes_on(cli, folder, hanging):
    words = ("optimize", *hanging, UNTRACKED, "runtime=eager", "precision=default", "--max-latency-ms", "50")
    with subprocess.Popen(command(*words, "batch_size=1,7"), stdout=subprocess.PIPE, text=True) as driver:
        wait_for((folder / "hanging").exists)
        driver.send_signal(signal.SIGINT)
        assert "Ship batch_size=1" in driver.stdout.read()
    assert driver.returncode == 130 and list(folder.glob("multirun/*/report.html"))
    done = cli(*words, "batch_size=1,3", "resume=true")
    assert done.returncode == 0 and done.stderr.count("finished already") == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["runtime=eager,onnx"], "runtime=onnx is not one of"),
        (["batch_size=[1,3]"], "without brackets: batch_size=1,3"),
        (["seed=1,2"], "takes one value of seed"),
        (["preset=runtimes"], "plans its own jobs"),
        (["batch_size=1,0"], "batch_size=0 must be"),
        (["--minutes", "0"], "--minutes must be above 0"),
        (["--output", "/"], "is there already"),
        (["--max-drop", "wer=1"], "this model and its data do not have"),
        (["runtime=cuda_graph"], "needs a CUDA device"),
        (["prune=0.3", "prune_method=2of4"], "two weights in four"),
        (["recovery=refit"], "Set data.calibration"),
    ],
)
def test_what_is_wrong_is_refused_before_the_first_trial(cli, folder, words, message):
    done = cli("optimize", *faulty(), UNTRACKED, *words)
    assert done.returncode == 2 and message in done.stderr and not results_in(folder)


def test_a_library_model_with_random_weights_is_refused(cli, folder, digits):
    keys = ("model=resnet18", "input_shape=[3,32,32]", f"data.eval={digits.folder}/eval")
    done = cli("optimize", *keys, UNTRACKED)
    assert done.returncode == 2 and "Add weights=pretrained" in unwrapped(done.stderr) and not results_in(folder)
