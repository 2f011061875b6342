import json

import torch


def test_doctor_tells_engines_noise_and_resolution(cli):
    done = cli("doctor", "--device", "cpu", "--json")
    found = json.loads(done.stdout)
    assert found["engines"]["onnxruntime"]["usable"]
    assert found["engines"]["cuda_graph"]["usable"] == torch.cuda.is_available()
    assert found["noise"]["spread"] > 0 and found["noise"]["resolution"] > 0


def test_doctor_refuses_a_device_that_is_not_there(cli):
    assert cli("doctor", "--device", "cuda:99").returncode == 2
