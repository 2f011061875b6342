"""Two small models and their data. Jobs load this file as a user's own."""

import torch
from torch import nn

CLASSES, SHAPE, WORDS = 16, (3, 32, 32), 64


class Net(nn.Sequential):
    """Its linear layers' sizes suit the 2:4 kernels."""

    input_shape = SHAPE

    def __init__(self):
        blocks = [(nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in ((3, 32), (32, 64), (64, 64))]
        head = nn.Flatten(), nn.Linear(1024, 256), nn.ReLU(), nn.Linear(256, CLASSES)
        super().__init__(*(layer for block in blocks for layer in block), *head)


def noisy_patterns(noise_seed):
    """Each class is a fixed pattern under noise."""
    labels = torch.arange(256) % CLASSES
    patterns = torch.randn(CLASSES, *SHAPE, generator=torch.Generator().manual_seed(0))
    noise = torch.randn(256, *SHAPE, generator=torch.Generator().manual_seed(noise_seed))
    return torch.utils.data.TensorDataset(patterns[labels] + noise, labels)


def images():
    return noisy_patterns(1)


def training_images():
    return noisy_patterns(2)


def train(file):
    torch.manual_seed(0)
    net, (inputs, labels) = Net(), training_images().tensors
    optimiser = torch.optim.Adam(net.parameters(), 0.002)
    for _ in range(30):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(inputs), labels).backward()
        optimiser.step()
    torch.save(net.state_dict(), file)


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(WORDS, 64, padding_idx=0), nn.Linear(64, 64), nn.Linear(64, 4)

    def forward(self, ids):
        return self.head((self.mix(self.embed(ids)).relu() * (ids > 0)[..., None]).sum(dim=1))


def ids(batch_size):
    return torch.randint(1, WORDS, (batch_size, 12))


def texts():
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(1, WORDS, (5 + index % 30,), generator=generator) for index in range(128)]
