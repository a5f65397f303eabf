"""Saves a BERT's weights, and reads them back."""

import tempfile

import timing
import torch
from safetensors.torch import load_file, save_file
from transformers import BertConfig, BertModel

with torch.device("cuda"):
    model = BertModel(BertConfig())

with tempfile.TemporaryDirectory() as folder, timing.work() as outputs:
    for step in range(2):
        path = f"{folder}/step{step}.safetensors"
        save_file(model.state_dict(), path, metadata={"step": str(step)})
        weights = load_file(path, device="cuda")
    outputs += [weights[name] for name in sorted(weights)]
