"""Runs GraphSAGE on samples of a graph whose features stay on the host."""

import timing
import torch
from torch_geometric.nn import GraphSAGE

features = torch.rand(1_000_000, 128)
edges = torch.randint(100_000, (2, 200_000), device="cuda")
model = GraphSAGE(128, 64, num_layers=2).cuda().eval()
torch.set_grad_enabled(False)
model(torch.zeros(100_000, 128, device="cuda"), edges).mean(0)

with timing.work() as outputs:
    for _ in range(3):
        for nodes in torch.randperm(len(features)).split(100_000):
            x = features[nodes].cuda()
            outputs.append(model(x, edges).mean(0))
