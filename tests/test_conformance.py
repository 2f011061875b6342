"""Unlike models through every step. A step agrees with plain PyTorch, or is refused for its true cause."""

import re

import pytest
import torch

from pipeline.core.settings.sections import DataSettings
from pipeline.workload.tensors import bind_module, learn_containers
from tests.support import awkward
from tests.support.conformance import STEPS, refusals
from tests.support.jobs import settings_with

ENGINES = ("onnxruntime", "openvino")
CANNOT_BE_JOINED = "shapes of the model's outputs do not follow its batch size"
AGREEING = """Plain Scaling Squeezing InRecord InPair InObject InMapping Transposed RowsPerPixel WithAnchors
WithIndices Listing lazy Late upsampling attending Remembering Tied"""
# Each model, and the steps that must be refused, with their reasons.
MODELS = {
    **{name: {} for name in AGREEING.split()},
    **{
        name: {"sparse": "found no layer with zeros"}
        for name in ("hooked_norm", "parametrized_norm", "spectral", "masked")
    },
    "standardised": dict.fromkeys(("prune", "sparse"), "compute their weights anew on each call"),
    "Pairwise": dict.fromkeys(STEPS, CANNOT_BE_JOINED),
    "Branching": dict.fromkeys(ENGINES, "fails at exporting to ONNX .*data-dependent"),
    "OneAtATime": dict.fromkeys(STEPS, r"model itself fails on an input of shape \[2, 3, 8, 8\]"),
    "AsArray": dict.fromkeys(ENGINES, "returns a ndarray without tensors"),
    "TimeMajor": {"compile": "compiled none of this model"},
    "Noisy": {"openvino": "failed for: Dropout"},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("in_full", [False, pytest.param(True, marks=pytest.mark.zoo)])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_agrees_with_plain_pytorch_or_is_refused_for_its_true_cause(name, in_full, tmp_path):
    torch.manual_seed(1)
    plain = getattr(awkward, name)().eval()
    own_inputs = getattr(plain, "inputs", None)
    with torch.no_grad():
        learn_containers(bind_module(plain, own_inputs(1) if own_inputs else torch.rand(1, *plain.input_shape))())
    torch.save(plain.state_dict(), tmp_path / "weights.pt")
    (tmp_path / "score.py").write_text("def score(predict):\n    return 1.0\n")
    settings = settings_with(
        model=f"{awkward.__file__}:{name}",
        weights=str(tmp_path / "weights.pt"),
        inputs=own_inputs and f"{awkward.__file__}:{name}.inputs",
        batch_size=1 if name == "Squeezing" else 2,
        start_folder=str(tmp_path),  # from the repository's root, the tests' own modules would count as the model's
        data=DataSettings(evaluate=f"{tmp_path}/score.py:score"),
    )
    turn = list(MODELS).index(name)
    steps = [step for step in STEPS if step != "compile" or turn % 4 == 1]
    exported = [] if name in ("Branching", "AsArray") else [("eager", *ENGINES, "prune", *ENGINES)[turn % 6]]
    if not in_full:
        # Converting, compiling and exporting take seconds, so the models take turns at them.
        idle = {ENGINES[turn % 2], *(() if turn % 12 == 1 else ("compile",))} - set(MODELS[name])
        steps = [step for step in steps if step not in idle]
        exported = [step for step in exported if turn % 5 < 3]
    found = refusals(settings, plain, tmp_path, steps, exported, compare=name != "Noisy")
    expected = {step: reason for step, reason in MODELS[name].items() if step in steps}
    assert set(found) == set(expected), found
    assert all(re.search(reason, found[step]) for step, reason in expected.items()), found
