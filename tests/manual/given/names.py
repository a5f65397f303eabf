"""The names that the manual's Python examples take for granted. Each function makes one."""

import json
import struct
from importlib import import_module
from pathlib import Path


def allocbench():
    return import_module("allocbench")


def ab():
    return import_module("allocbench.torch")


def torch():
    return import_module("torch")


def numpy():
    return import_module("numpy")


def jax():
    return import_module("jax")


def batch():
    return torch().rand(8, 224, 224, 3)


def images():
    return batch()


def labels():
    return torch().arange(8)


def weights():
    return torch().rand(8)


def features():
    return torch().rand(1000, 3)


def index():
    return torch().arange(0, 1000, 7)


def x():
    return batch().cuda()


def side():
    return torch().cuda.Stream()


def model():
    """It is on the host, but takes its input wherever that is."""

    class Model(torch().nn.Linear):
        def forward(self, values):
            return values @ self.weight.to(values).T

    return Model(3, 3, bias=False)


def train_for_a_few_steps():
    return lambda: model()(x()).sum().item()


def numpy_array():
    return numpy().ones((64, 32), "float32")


def _write_weights():
    """The model's, as model.safetensors."""
    header = json.dumps({"weight": {"dtype": "F32", "shape": [3, 3], "data_offsets": [0, 36]}})
    content = struct.pack("<Q", len(header)) + header.encode() + struct.pack("<9f", *range(9))
    Path("model.safetensors").write_bytes(content)
