"""Classifies images that a DataLoader's workers bring."""

import timing
import torch
import torchvision
from torch.utils.data import DataLoader, Subset, TensorDataset

device = torch.device("cuda")
pictures = TensorDataset(torch.rand(128, 3, 224, 224), torch.randint(1000, (128,)))
dataset = Subset(pictures, [index % 128 for index in range(64 * 40)])
loader = DataLoader(dataset, batch_size=64, num_workers=8, persistent_workers=True)
model = torchvision.models.resnet18().to(device).eval()


@torch.no_grad()
def evaluate():
    losses = []
    for images, labels in loader:
        images, labels = images.to(device), labels.to(device)
        losses.append(torch.nn.functional.cross_entropy(model(images), labels))
    return losses


evaluate()
with timing.work() as outputs:
    outputs += evaluate()
loader._iterator = None  # with pin_memory, each worker would hold up the exit for five seconds
