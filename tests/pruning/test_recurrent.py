"""What cuDNN demands of recurrent layers, seen on a CPU."""

import torch
from torch import nn

from pipeline.worker.steps.chain import final_workload
from tests.support.jobs import settings_in

NET = """
import torch
class Lstm(torch.nn.LSTM):
    def forward(self, x):
        assert not torch.is_grad_enabled() or (self.training and not self.dropout), "cuDNN would refuse a backward"
        return super().forward(x)
    def flatten_parameters(self):
        self._flattened = id(self)
class Net(torch.nn.Module):
    input_shape = (5, 4)
    def __init__(self):
        super().__init__()
        self.lstm, self.head = Lstm(4, 8, 2, batch_first=True, dropout=0.5), torch.nn.Linear(8, 3)
    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])
def samples():
    return list(torch.randn(16, 5, 4, generator=torch.Generator().manual_seed(0)))
"""


def test_a_recurrent_model_is_fine_tuned_and_timed_as_cudnn_needs(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    asked = {"prune": 0.5, "recovery": "finetune", "options": {"pruning": {"finetune": {"max_steps": 2}}}}
    with torch.no_grad():
        pruned = final_workload(settings_in(tmp_path, "net.py:Net", {"calibration": "net.py:samples"}, **asked))
    (lstm,) = (layer for layer in pruned.model.modules() if isinstance(layer, nn.LSTM))
    assert (pruned.figures["recovery.steps"], lstm.training, lstm.dropout) == (2, False, 0.5)
    assert lstm._flattened == id(lstm)
