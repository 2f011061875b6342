"""Write net.pt, eval/ and calibration/ into the working folder. Needs scikit-learn.

The images are scikit-learn's copy of the UCI optical digits (E. Alpaydin and C. Kaynak, CC BY 4.0).
"""

from pathlib import Path

import torch
from net import Net
from PIL import Image
from sklearn.datasets import load_digits

HELD_OUT, CALIBRATION = 300, 200

torch.manual_seed(0)
digits = load_digits()
order = torch.randperm(len(digits.target))
pixels = (torch.tensor(digits.images)[order] * 255 / 16).byte()
labels = torch.tensor(digits.target)[order]

for index in range(HELD_OUT + CALIBRATION):
    folder = Path("eval", str(int(labels[index]))) if index < HELD_OUT else Path("calibration")
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels[index].numpy()).save(folder / f"{index}.png")

model = Net()
optimiser = torch.optim.Adam(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=200)
for _ in range(200):
    batch = torch.randint(HELD_OUT, len(labels), (32,))
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(model(pixels[batch, None] / 255), labels[batch]).backward()
    optimiser.step()
    schedule.step()
torch.save(model.state_dict(), "net.pt")

right = model.eval()(pixels[:HELD_OUT, None] / 255).argmax(dim=1) == labels[:HELD_OUT]
print(f"top-1 on eval/: {100 * right.float().mean():.2f}")
