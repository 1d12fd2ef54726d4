"""Train a small network on two spirals, and draw its decision and its loss."""

import numpy as np

import bendlab as bl

angles = np.linspace(0.5, 3 * np.pi, 150)
arm = angles[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
points = np.vstack([arm, -arm])
labels = ["one arm"] * 150 + ["the other"] * 150

net = bl.mlp([2, 24, 24, 1], activation="gelu", bias_std=0.5)
run = bl.train(net, points, labels, 200, "cross_entropy", "adam", learning_rate=0.01, scale=True)
print(run)
bl.plot(run).savefig("spiral.png")
print("Wrote spiral.png")
