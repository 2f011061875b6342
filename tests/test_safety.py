"""Checks that cannot be dropped, secrets that stay secret, and text that stays text."""

import json
import runpy
import subprocess
from pathlib import Path

import pytest

from pipeline.core.errors import UserError
from pipeline.core.results.result_file import read_result
from pipeline.driver.tracking.upload import MAX_LOG_BYTES
from tests.support.commands import SMALL, UNTRACKED, command, faulty, results_in, run, unwrapped

NET = """
import torch


class Net(torch.nn.Linear):
    input_shape = (4,)

    def __init__(self, token=None):
        super().__init__(4, 2)

    def forward(self, x):
        {body}
"""


def write_net(body="return super().forward(x)", name="net.py", more=""):
    Path(name).write_text(NET.format(body=body) + more)
    return (f"model={name}:Net", "batch_size=2", *SMALL)


def test_outputs_that_are_not_finite_do_not_ship_without_the_audit(cli, store):
    assert cli(*write_net("return super().forward(x) * torch.nan"), "stages=[setup,gpu_move,batching]").returncode == 0
    assert cli("recommend").returncode == 3


def test_the_gate_fails_when_a_change_breaks_a_runtime(cli):
    write_net(name="old.py")
    broken = write_net("return super().forward(x if x.sum() > 0 else -x)")
    done = cli(*broken, "baseline.model=old.py:Net", "runtime=onnxruntime", UNTRACKED)
    assert done.returncode == 1 and "The gate fails" in unwrapped(done.stdout + done.stderr)


@pytest.mark.parametrize(
    "words",
    [
        ["tracking.uri=http://user@example.org:hunter2@127.0.0.1:9", UNTRACKED],
        ["tracking.uri='http://user:hunter2 x@127.0.0.1:9'", UNTRACKED],
        ["tracking.uri=postgresql://user:hunter2/x@127.0.0.1:9/db", UNTRACKED],
        ["tracking.uri=user:hunter2@127.0.0.1:9"],
        ["--tracking-url", "http://user:hunter2@127.0.0.1:9"],
        ["--tracking-url=http://user:hunter2@127.0.0.1:9"],
    ],
)
def test_a_password_reaches_neither_terminal_nor_disk(folder, words):
    done = run(*faulty(), "batch_size=1", *words)
    assert "hunter2" not in done.stdout + done.stderr and "Traceback" not in done.stderr
    assert not [file for file in folder.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]


def test_a_model_with_a_token_and_an_odd_input_name_exports_for_all_to_read(cli, folder, store):
    odd = 'x"""; raise SystemExit(7); """'
    Path("inputs.py").write_text(f"import torch\ndef make(size):\n    return {{{odd!r}: torch.rand(size, 4)}}\n")
    model = write_net(more="\nNet.forward = lambda self, **given: torch.nn.Linear.forward(self, *given.values())\n")
    assert cli(*model, "+model_args.token=hunter2", "inputs=inputs.py:make", "runtime=onnxruntime").returncode == 0
    done = cli("export", results_in(folder)[0].name, "--output", "shipped")
    assert done.returncode == 0, done.stderr
    assert list(runpy.run_path("shipped/load.py")["INPUTS"]) == [odd]
    assert not [file for file in folder.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]
    assert len({file.stat().st_mode for file in Path("shipped").iterdir() if file.is_file()}) == 1


def test_an_exception_cannot_act_on_the_terminal(cli):
    done = cli(*write_net(r"raise ValueError('\x1b]0;title\x07[red]')"), UNTRACKED)
    assert done.returncode == 1 and "\x1b" not in done.stdout + done.stderr and "[red]" in done.stdout + done.stderr


def test_names_that_mlflow_would_merge_stay_apart_and_a_long_log_is_cut(cli, store):
    more = "\ndef score(predict):\n    print('x' * 3_000_000)\n    return {'a?b': 1.0, 'a*b': 2.0}\n"
    assert cli(*write_net(more=more), "data.evaluate=net.py:score").returncode == 0
    (job,) = store.search({"kind": "job"})
    assert sorted(value for name, value in job.data.metrics.items() if name.startswith("eval.a")) == [1, 2]
    (log,) = [file for file in store.client.list_artifacts(job.info.run_id) if file.path == "job.log"]
    assert log.file_size < 1.01 * MAX_LOG_BYTES


def test_a_broken_image_whose_name_is_not_utf8_is_skipped(cli, folder, digits):
    Path("eval").mkdir()
    Path("eval/good.png").write_bytes(next(digits.folder.glob("eval/*/*.png")).read_bytes())
    Path("eval/caf\udce9.png").write_text("broken")
    assert cli(*digits.model, digits.transform, "data.eval=eval", UNTRACKED).returncode == 0
    assert results_in(folder)[0].figures["eval_skipped"] == 1


def test_two_syncs_at_once_add_each_run_once_and_a_third_mends_a_damaged_one(cli, folder, store):
    assert cli("-m", *faulty(), "batch_size=1,3", UNTRACKED).returncode == 0
    syncs = [subprocess.Popen(command("sync", "multirun"), stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [sync.wait() for sync in syncs] == [0, 0] and len(store.search({"kind": "job"})) == 2
    stored = next(file for file in folder.rglob("result.json") if "multirun" not in file.parts)
    stored.write_text("{")
    assert cli("sync", "multirun").returncode == 0 and read_result(stored).outcome == "done"


def test_a_damaged_result_is_refused_by_name(cli, folder):
    assert cli(*faulty(), "batch_size=1", UNTRACKED).returncode == 0
    file = next(folder.rglob("result.json"))
    result = json.loads(file.read_text())
    result["timings"]["setup"]["turns_ms"] = []
    for text in (json.dumps(result), '{"format_version": 1, "settings": {"a": ' + "[" * 100_000):
        file.write_text(text)
        with pytest.raises(UserError, match=r"result\.json"):
            read_result(file)


def test_a_cache_that_cannot_be_written_is_named(cli):
    Path("file").touch()
    done = cli(*write_net(), "runtime=onnxruntime", "cache_folder=file/cache", UNTRACKED)
    assert done.returncode and "Set cache_folder" in unwrapped(done.stdout + done.stderr)
