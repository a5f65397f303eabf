"""Loads a Llama of about 1 GB, with random weights, and generates from it."""

import tempfile

import timing
import torch
from transformers import LlamaConfig, LlamaForCausalLM

device = "cuda"
prompt = torch.ones(1, 8, dtype=torch.long, device=device)
config = LlamaConfig(hidden_size=2048, intermediate_size=5632, num_hidden_layers=8)
with torch.device(device):
    original = LlamaForCausalLM(config).bfloat16()
original.generate(prompt, max_new_tokens=4)

with tempfile.TemporaryDirectory() as folder:
    original.save_pretrained(folder)
    LlamaForCausalLM.from_pretrained(folder)
    with timing.work() as outputs:
        for _ in range(3):
            model = LlamaForCausalLM.from_pretrained(folder).to(device)
            outputs.append(model.generate(prompt, max_new_tokens=4))
        outputs.append(model.lm_head.weight)
