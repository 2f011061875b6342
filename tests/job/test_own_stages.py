import pytest

from tests.support.commands import TINY_RESNET, UNTRACKED, results_in, unwrapped

STAGES = """
import copy, os, signal, torch

def trim(workload, keep):
    model = copy.deepcopy(workload.model)
    model.layer4 = model.layer4[:keep]
    return workload.replace(model=model)

class Noop:
    def __init__(self, remark):
        self.remark = remark
    def __call__(self, workload):
        return workload.noting(self.remark)

def in_place(workload):
    workload.model.fc.weight.data.zero_()
    return workload

def flaky(workload, settings):
    if settings.batch_size == 2:
        raise RuntimeError("no [bold]twos[/bold]")
    return workload
"""


@pytest.fixture
def own(folder, cli):
    (folder / "mine/stage").mkdir(parents=True)
    (folder / "mine/own_stages.py").write_text(STAGES)
    (folder / "mine/stage/trim.yaml").write_text("_target_: own_stages.trim\nkeep: 2\n")
    return lambda *arguments: cli("--config-dir", "mine", *TINY_RESNET, UNTRACKED, *arguments)


def test_own_stages_come_from_the_users_folder_in_any_order(own, folder):
    done = own(
        "stages=[setup,trim,pruning,batching,noop]",
        "stage.trim.keep=1",
        "+stage.noop={_target_:own_stages.Noop,remark:hello}",
        "prune=0.5",
        "batch_size=2",
    )
    assert done.returncode == 0, done.stderr
    (result,) = results_in(folder)
    assert [stage.name for stage in result.stages] == ["setup", "trim", "pruning", "batching", "noop"]
    assert result.figures["parameters"] == 11_689_512 - (2 * 512 * 512 * 9 + 4 * 512)
    assert result.stages[-1].step_speedup.verdict == "unchanged"
    assert "hello" in result.notes
    # Batching came after pruning, so the unoptimised model is timed at that batch size too.
    assert result.timings["reference"].batch_size == 2
    assert result.speedup.verdict != "unchanged"


def test_a_stage_that_changes_its_input_fails_the_job(own):
    done = own("stages=[setup,bad]", "+stage.bad._target_=own_stages.in_place")
    assert done.returncode == 1
    assert "changed the workload it was given" in unwrapped(done.stdout)


def test_a_misspelt_option_is_refused_before_any_job(own, folder):
    done = own("stages=[setup,trim]", "+stage.trim.kep=1")
    assert done.returncode == 2
    assert "Did you mean keep?" in done.stderr
    assert not results_in(folder)


def test_one_failing_job_does_not_stop_the_rest(own, folder):
    done = own("-m", "batch_size=1,2,3", "stages=[setup,batching,flaky]", "+stage.flaky._target_=own_stages.flaky")
    assert done.returncode == 1
    assert [result.outcome for result in results_in(folder)] == ["done", "failed", "done"]
    assert "RuntimeError: no [bold]twos[/bold]" in done.stdout
    assert "Traceback" not in done.stdout + done.stderr
    assert "Traceback" in next(folder.glob("multirun/*/1/job.log")).read_text()
