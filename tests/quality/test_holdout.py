"""Closeness on held-out samples, and the ways to mend int8."""

import pytest
import torch

from pipeline.core.results.cutoffs import Cutoffs
from pipeline.core.settings.sections import Int8Settings
from pipeline.data.calibration import open_calibration
from pipeline.worker.job import run_job
from pipeline.worker.steps.chain import final_workload
from tests.support.jobs import measured


def test_held_out_samples_reach_no_fit_and_their_loss_is_the_probability_that_moved(digits, tmp_path):
    asked = digits.settings(tmp_path, {"holdout": 50}, prune=0.5, screening=True)
    job, dense, pruned = measured(asked), final_workload(asked.unoptimised()), final_workload(asked)
    calibration = open_calibration(dense, asked.data, 0, asked.project).holding_out(16)
    unseen = calibration.unseen().example(50)
    for fitted in (torch.cat([*calibration.once(32)]), torch.cat([*calibration.by_length(32)])):
        assert len(fitted) + 50 == len(calibration.dataset) and not (fitted[:, None] == unseen).flatten(2).all(2).any()
    moved = (dense.model(unseen).softmax(1) - pruned.model(unseen).softmax(1)).clamp(min=0).sum(1).mean()
    assert job.figures["holdout.loss"] == pytest.approx(100 * float(moved), rel=1e-3) and "top1" not in job.figures


@pytest.mark.parametrize(("cutoffs", "samples"), [(Cutoffs(), 150), (Cutoffs(most_loss=5), 32), (Cutoffs(100), None)])
@torch.no_grad()
def test_a_ruined_model_stops_early_and_a_slow_one_is_not_scored(digits, tmp_path, cutoffs, samples):
    asked = digits.settings(tmp_path, {"holdout": 150}, prune=0.95, screening=True)
    assert run_job(asked, None, cutoffs=cutoffs).figures.get("holdout.samples") == samples


def test_without_data_eval_the_held_out_samples_give_the_agreement(digits, tmp_path):
    figures = measured(digits.settings(tmp_path, {"eval": None, "holdout": 40}, prune=0.9)).figures
    assert figures["eval_images"] == 40 and figures["agreement"] < 90


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_layers_left_in_float_and_other_ranges_reach_the_engine(digits, tmp_path, runtime):
    usual, spared, narrower = (
        final_workload(digits.settings(tmp_path, {"limit": 40}, runtime=runtime, precision="int8", int8=int8)).figures
        for int8 in (Int8Settings(), Int8Settings(float_share=0.5), Int8Settings("mean"))
    )
    assert 0 < spared["runtime.int8_share"] < usual["runtime.int8_share"]
    assert narrower["runtime.relative_error"] != usual["runtime.relative_error"]
