"""One model through a job, pruning, each CPU engine, scoring and export, held against plain PyTorch."""

import runpy
from dataclasses import replace

import torch

from pipeline.core.errors import UserError
from pipeline.tasks.common.predictions import Predictor
from pipeline.worker.steps.chain import run_stages
from pipeline.workload.tensors import bind_module, map_tensors, tensors_in
from tests.support.jobs import export_here, measured

STEPS = {
    "eager": {},
    "prune": {"prune": 0.5},
    "sparse": {"prune": 0.5, "runtime": "sparse"},
    "onnxruntime": {"runtime": "onnxruntime"},
    "openvino": {"runtime": "openvino"},
    "compile": {"runtime": "compile"},
}
SAMPLES = 5


def refusals(settings, plain, folder, steps=STEPS, exported=STEPS, compare=True):
    """The reason for each step that was refused. Any other step agreed with `plain`, or this raises."""
    reasons = {}
    for step in steps:
        try:
            with torch.no_grad():
                _check(replace(settings, **STEPS[step]), plain, folder / step if step in exported else None, compare)
        except UserError as error:
            reasons[step] = str(error)
    return reasons


def _check(settings, plain, export_to, compare):
    torch.compiler.reset()
    job = measured(settings)
    chain = dict(run_stages(settings))
    final = chain["timing_audit"]
    if settings.prune:
        plain = chain["pruning"].model  # plain PyTorch, on the pruned weights
        matrices = [weight for name, weight in plain.named_parameters() if weight.ndim > 1 and "weight" in name]
        assert sum(int((weight == 0).sum()) for weight in matrices) >= sum(layer.zeros for layer in job.layers) > 0
        assert abs(job.stages[-1].sparsity - 0.5) < 0.01

    def agrees(got, inputs):
        wanted = tensors_in(bind_module(plain, map_tensors(torch.clone, inputs))())
        for ours, theirs in zip(got, wanted, strict=True) if compare else ():
            torch.testing.assert_close(
                ours, theirs, rtol=1e-3, atol=1e-3 * float(theirs.double().abs().max()), check_dtype=False
            )

    samples = final.make_inputs(SAMPLES)
    agrees(tensors_in(Predictor(final)(samples)), samples)
    if export_to:
        export_here(settings, job, export_to)
        if (
            settings.runtime != "sparse"
        ):  # its operator can be registered once in a process, and the export's check ran it
            loader = runpy.run_path(str(export_to / "load.py"))
            other = map_tensors(lambda tensor: tensor.flip(-1), final.inputs)
            outputs = loader["load"]()(*loader["from_arrays"]([tensor.numpy() for tensor in tensors_in(other)]))
            agrees([torch.as_tensor(loader["to_array"](output)) for output in outputs], other)
