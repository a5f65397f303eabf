"""Embeds batches of float32 images with a bfloat16 network."""

import timing
import torch
import torchvision

batches = [torch.rand(128, 3, 224, 224) for _ in range(6)]
model = torchvision.models.resnet18().to("cuda", torch.bfloat16).eval()
torch.set_grad_enabled(False)
model(torch.zeros_like(batches[0], device="cuda", dtype=torch.bfloat16))

with timing.work() as outputs:
    for batch in batches * 6:
        x = batch.to("cuda", torch.bfloat16)
        outputs.append(model(x))
