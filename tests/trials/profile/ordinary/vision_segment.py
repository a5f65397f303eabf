"""Segments a video's frames, and brings the scores back."""

import timing
import torch
from torchvision.models.segmentation import lraspp_mobilenet_v3_large

video = [torch.rand(3, 512, 512) for _ in range(128)]
model = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=4).cuda().eval()
torch.set_grad_enabled(False)
model(torch.zeros(16, 3, 512, 512, device="cuda"))

with timing.work() as outputs:
    for first in range(0, len(video), 16):
        frames = torch.stack(video[first : first + 16]).cuda()
        scores = model(frames)["out"].cpu()
        outputs.append(scores)
