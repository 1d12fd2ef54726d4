"""A 64² heatmap of a real feed-forward block, compared with two `torch.func.jvp` calls on it.

Both run on one thread. PyTorch uses the model's float32, and Bendlab uses float64. The last
column is the time that a session takes to respond to one step of a pan with a new frame.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import warnings

import msgspec
import numpy as np
import torch
from measurement import measure_cpu_time, print_header, print_row

import bendlab as bl
from bendlab.engine.jacobian_fields import sample_field
from bendlab.engine.numerics import get_pixel_centers, iter_blocks
from bendlab.lab.session.session import Session
from bendlab.pytorch.huggingface.loading import load_pretrained

TEXT = (
    "The General Public License is a free license for software and other kinds of works. "
    "You may copy, share and modify the software, provided that these freedoms pass on."
)
# Each case is a model's name, a layer index, and the paths of that layer's norm and MLP.
CASES = [
    (
        "google-t5/t5-small",
        3,
        ["encoder.block.3.layer.1.layer_norm", "encoder.block.3.layer.1.DenseReluDense"],
    ),
    ("distilbert/distilgpt2", 3, ["h.3.ln_2", "h.3.mlp"]),
    (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        15,
        ["layers.15.post_attention_layernorm", "layers.15.mlp"],
    ),
]
RESOLUTION = 64
REPEAT_COUNT = 3
PAN_STEP_COUNT = 20


def compute_heatmap(network, points):
    """Evaluate the gradient field at `points`, of shape (2, points), in blocks as the lab does."""
    return [
        sample_field(network, points[:, columns], "gradient")
        for columns in iter_blocks(points.shape[1], network.max_width)
    ]


@torch.no_grad()
def compute_jvps(branch, inputs, directions):
    """Return the derivative of `branch` at `inputs` along each of `directions`."""
    return [
        torch.func.jvp(branch, (inputs,), (direction.expand_as(inputs),))[1]
        for direction in directions
    ]


def measure_heatmap(scene, branch):
    """Return the minimum CPU seconds of PyTorch and of Bendlab for one heatmap."""
    points = get_pixel_centers(scene.window, RESOLUTION, RESOLUTION)
    # A dense product takes the same time on any plane, so PyTorch uses a random one.
    directions = torch.randn(2, scene.block.width) / scene.block.width**0.5
    inputs = torch.tensor(points.T, dtype=torch.float32) @ directions + 1
    torch_times = []
    bendlab_times = []
    for _ in range(REPEAT_COUNT):
        torch_times.append(measure_cpu_time(compute_jvps, branch, inputs, directions))
        bendlab_times.append(measure_cpu_time(compute_heatmap, scene.network, points))
    return min(torch_times), min(bendlab_times)


def measure_pan_step(scene):
    """Return the median CPU seconds to handle a pan by 1% of the window."""
    session = Session(scene)
    stride = (scene.window[1] - scene.window[0]) / 100

    def pan_window(step_index):
        window = [bound + step_index * stride for bound in scene.window]
        action = {"type": "Set", "field": "window", "value": window}
        message = {"changes": [{"action": action, "gesture": 1}]}
        session.handle_message(msgspec.msgpack.encode(message))

    return np.median([measure_cpu_time(pan_window, index) for index in range(PAN_STEP_COUNT)])


def main():
    """Print one row for each model."""
    warnings.simplefilter("ignore", DeprecationWarning)
    print_header("Block", "Two jvp calls", "Bendlab", "Ratio", "Target", "Pan step")
    for name, layer, branch_paths in CASES:
        model, tokenizer = load_pretrained(name)
        scene = bl.block(model, layer, TEXT, tokenizer=tokenizer)
        branch = torch.nn.Sequential(*map(model.base_model.get_submodule, branch_paths))
        torch_time, bendlab_time = measure_heatmap(scene, branch)
        print_row(
            f"{name.partition('/')[2]}, layer {layer}",
            f"{torch_time * 1e3:.0f} ms",
            f"{bendlab_time * 1e3:.0f} ms",
            f"{torch_time / bendlab_time:.1f}×",
            "10×",
            f"{measure_pan_step(scene) * 1e3:.0f} ms",
        )


if __name__ == "__main__":
    main()
