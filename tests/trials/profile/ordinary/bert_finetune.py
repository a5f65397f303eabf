"""Trains a BERT on text that is tokenised as it goes, and sums the loss."""

import random
import zlib

import timing
import torch
from transformers import BertConfig, BertForSequenceClassification

device = torch.device("cuda")
chance = random.Random(0)
texts = [" ".join(f"w{chance.randrange(9999)}" for _ in range(3000)) for _ in range(32)]
config = BertConfig(num_hidden_layers=6, attn_implementation="eager")  # which is deterministic
with device:
    model = BertForSequenceClassification(config)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)


def tokenise(text):
    return [zlib.crc32(word.encode()) % 30000 for word in text.split()][:256]


def train(steps):
    total = 0.0
    for _ in range(steps):
        tokens = torch.tensor([tokenise(text) for text in texts])
        loss = model(input_ids=tokens.to(device), labels=(tokens[:, 0] % 2).to(device)).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / steps


train(2)
with timing.work() as outputs:
    outputs += [train(12), model.classifier.weight]
