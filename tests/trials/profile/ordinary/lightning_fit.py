"""Trains a small network on images with Lightning, which moves the batches itself."""

import lightning
import timing
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 32, 16, stride=16), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 14 * 14, 10)
        )

    def training_step(self, batch, _index):
        images, labels = batch
        return nn.functional.cross_entropy(self.layers(images), labels)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1e-3)


pictures = TensorDataset(torch.rand(128, 3, 224, 224), torch.randint(10, (128,)))
dataset = Subset(pictures, [index % 128 for index in range(64 * 48)])
loader = DataLoader(dataset, batch_size=64, num_workers=8)
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
quiet |= {"enable_model_summary": False, "accelerator": "cuda", "devices": 1}
first = DataLoader(pictures, batch_size=64)
lightning.Trainer(max_steps=2, **quiet).fit(Classifier(), first)

model, trainer = Classifier(), lightning.Trainer(max_epochs=1, **quiet)
with timing.work() as outputs:
    trainer.fit(model, loader)
    outputs += model.parameters()
