"""A small classifier of 8×8 digits, standing in for your own model."""

import torch
from PIL import Image
from torch import nn
from torchvision.transforms.functional import to_tensor


class Net(nn.Module):
    input_shape = (1, 8, 8)

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.features = nn.Sequential(_block(1, 32), _block(32, 64), nn.MaxPool2d(2), _block(64, 64))
        self.head = nn.Linear(64, num_classes)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(images).mean(dim=(2, 3)))


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


def transform(image: Image.Image) -> torch.Tensor:
    return to_tensor(image)
