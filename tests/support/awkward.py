"""Small models, each awkward in its own way. Jobs load them as `model=awkward.py:NAME`."""

from collections import UserDict, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, prune


class Plain(nn.Module):
    input_shape = (3, 8, 8)

    def __init__(self, num_classes=5):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Linear(8, num_classes)

    def features(self, images):
        return self.norm(self.conv(images)).relu().mean(dim=(2, 3))

    def forward(self, images):
        return self.head(self.features(images))


def like_plain(name, forward):
    return type(name, (Plain,), {"forward": forward})


@dataclass(frozen=True, slots=True)
class Record:
    features: torch.Tensor
    logits: torch.Tensor


Pair = namedtuple("Pair", "features logits")
Scaling = like_plain("Scaling", lambda m, x: Plain.forward(m, x.mul_(3).sub_(1)))
Squeezing = like_plain("Squeezing", lambda m, x: Plain.forward(m, x).squeeze())
InRecord = like_plain("InRecord", lambda m, x: Record(f := m.features(x), m.head(f)))
InPair = like_plain("InPair", lambda m, x: Pair(f := m.features(x), m.head(f)))
InObject = like_plain("InObject", lambda m, x: SimpleNamespace(name="a", out=[Plain.forward(m, x)]))
InMapping = like_plain("InMapping", lambda m, x: UserDict(logits=Plain.forward(m, x)))
Transposed = like_plain("Transposed", lambda m, x: Plain.forward(m, x).T)
RowsPerPixel = like_plain("RowsPerPixel", lambda m, x: m.head(m.conv(x).permute(0, 2, 3, 1).flatten(0, 2)))
WithAnchors = like_plain("WithAnchors", lambda m, x: (Plain.forward(m, x), m.conv.bias.reshape(2, 4) * 2))
WithIndices = like_plain("WithIndices", lambda m, x: (s := Plain.forward(m, x), s.argmax(dim=1), s > 0))
Listing = like_plain("Listing", lambda m, x: [{"scores": row} for row in Plain.forward(m, x)])
Pairwise = like_plain("Pairwise", lambda m, x: (f := m.features(x)) @ f.T)
Branching = like_plain("Branching", lambda m, x: Plain.forward(m, x if x.abs().sum() > 0 else x + 1))
Noisy = like_plain("Noisy", lambda m, x: m.head(functional.dropout(m.features(x), 0.5)))
OneAtATime = like_plain("OneAtATime", lambda m, x: m.head(m.features(x).view(1, 8)))
AsArray = like_plain("AsArray", lambda m, x: Plain.forward(m, x).numpy())
WithLoss = like_plain("WithLoss", lambda m, x: (s := Plain.forward(m, x), s.square().mean()))


def shaped(shape, *layers):
    model = nn.Sequential(*layers)
    model.input_shape = shape
    return model


def lazy():
    return shaped((3, 8, 8), nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d(), nn.Flatten(), nn.LazyLinear(5))


class Late(Plain):
    def forward(self, images):
        if not hasattr(self, "gain"):
            self.gain = nn.Parameter(torch.rand(5))
        return self.gain * super().forward(images)


def wrapped(wrap):
    return shaped((4, 12), wrap(nn.Conv1d(4, 8, 3)), nn.Tanh(), wrap(nn.Conv1d(8, 4, 3)))


def hooked_norm():
    return wrapped(nn.utils.weight_norm)


def parametrized_norm():
    return wrapped(parametrizations.weight_norm)


def spectral():
    return wrapped(parametrizations.spectral_norm)


def masked():
    return wrapped(lambda layer: prune.l1_unstructured(layer, "weight", 0.1))


class Standardising(nn.Conv2d):
    def forward(self, images):
        return functional.conv2d(images, self.weight - self.weight.mean(dim=(1, 2, 3), keepdim=True), self.bias)


def standardised():
    return shaped((3, 8, 8), Standardising(3, 4, 3), nn.Flatten())


def upsampling():
    return shaped((2, 4, 4, 4), nn.ConvTranspose3d(2, 4, 2, 2), nn.GroupNorm(2, 4), nn.Flatten(2), nn.Linear(512, 2))


def attending():
    return shaped((6, 16), nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), nn.Linear(16, 3))


class Remembering(nn.Module):
    """Its output and its last state have the batch on their second axis."""

    input_shape = (4, 6)

    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.GRU(6, 16, 2, bidirectional=True), nn.Linear(32, 3)

    def forward(self, steps):
        outputs, state = self.rnn(steps.transpose(0, 1))
        return self.head(outputs), state


class TimeMajor(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(6, 8), nn.Linear(8, 3)

    def forward(self, steps):
        return self.head(self.rnn(steps)[0][-1])

    @staticmethod
    def inputs(size):
        return torch.randn(2, size, 6)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.out = nn.Embedding(20, 8), nn.Linear(8, 8), nn.Linear(8, 20)
        self.out.weight = self.embed.weight

    def forward(self, ids, temperature, offsets):
        return self.out(self.mix(self.embed(ids)) + offsets) / temperature

    @staticmethod
    def inputs(size):
        return {"ids": torch.randint(20, (size, 4)), "temperature": 2.0, "offsets": torch.ones(2, 8).repeat(2, 1)}
