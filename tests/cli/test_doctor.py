import json

import pytest
import torch

from pipeline.driver.cli.doctor import _verdict


def test_doctor_tells_engines_noise_and_resolution(cli):
    done = cli("doctor", "--device", "cpu", "--json")
    found = json.loads(done.stdout)
    assert found["engines"]["onnxruntime"]["usable"]
    assert found["engines"]["cuda_graph"]["usable"] == torch.cuda.is_available()
    assert found["noise"]["spread"] > 0 and found["noise"]["resolution"] > 0


def test_doctor_refuses_a_device_that_is_not_there(cli):
    assert cli("doctor", "--device", "cuda:99").returncode == 2


@pytest.mark.parametrize(("resolution", "said"), [(0.01, "quiet"), (0.06, "good enough"), (0.3, "only large")])
def test_doctor_ends_with_a_plain_verdict(resolution, said):
    assert said in _verdict({"seconds": 4, "resolution": resolution, "others_cpu_share": 0.0})
