"""Backpropagate through 30 layers: the gradient vanishes with sigmoid, unless there are skips."""

from matplotlib.figure import Figure

import bendlab as bl

WIDTHS = [2, *[16] * 30, 2]
STACKS = {
    "Sigmoid": bl.mlp(WIDTHS, activation="sigmoid"),
    "Sigmoid with skips": bl.mlp(WIDTHS, activation="sigmoid", residual=True),
    "ReLU": bl.mlp(WIDTHS, activation="relu"),
}

figure = Figure(figsize=(10, 3.2), dpi=200, layout="constrained")
axes = figure.subplots(1, 3)
for (name, net), ax in zip(STACKS.items(), axes, strict=True):
    bl.plot(net, "profile", ax=ax)
    ax.set_title(name)
figure.savefig("gradients.png")
print("Wrote gradients.png")
