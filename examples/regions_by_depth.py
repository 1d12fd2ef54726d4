"""Distribute 24 ReLU units over one, two or four layers, and draw the exact regions."""

from matplotlib.figure import Figure

import bendlab as bl

figure = Figure(figsize=(9, 3.8), layout="constrained")
for depth, ax in zip((1, 2, 4), figure.subplots(1, 3), strict=True):
    width = 24 // depth
    net = bl.mlp([2, *[width] * depth, 1], bias_std=0.5)
    region_count = len(bl.regions(net, (-2, 2, -2, 2)))
    bl.plot(net, "regions", ax=ax, markers=False)
    ax.set_title(f"Width {width}, depth {depth}: {region_count} regions")
figure.savefig("regions.pdf")
print("Wrote regions.pdf")
