"""Runs a graph network over meshes, each of which is moved whole."""

import copy

import timing
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GIN

device = torch.device("cuda")
meshes = [
    Data(x=torch.rand(100_000, 128), edge_index=torch.randint(100_000, (2, 300_000)))
    for _ in range(10)
]
model = GIN(128, 32, num_layers=2).to(device).eval()
torch.set_grad_enabled(False)
model(torch.zeros(100_000, 128, device=device), meshes[0].edge_index.cuda()).mean(0)

with timing.work() as outputs:
    for mesh in meshes * 6:
        graph = copy.copy(mesh).to(device)
        outputs.append(model(graph.x, graph.edge_index).mean(0))
