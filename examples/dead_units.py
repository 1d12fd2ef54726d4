"""Train a network at too high a rate, find its dead units, and retrain it at a lower rate."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bendlab as bl

torch.manual_seed(0)
points = torch.randn(4096, 16)
labels = (points[:, 0] * points[:, 1] > 0).long()
loader = DataLoader(TensorDataset(points, labels), batch_size=64, shuffle=True)
loss = nn.CrossEntropyLoss()


def train_model(learning_rate: float) -> nn.Module:
    model = nn.Sequential(
        nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    )
    optimizer = torch.optim.Adam(model.parameters(), learning_rate)
    for _ in range(10):
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss(model(inputs), targets).backward()
            optimizer.step()
    return model


for learning_rate in (0.3, 0.003):
    model = train_model(learning_rate)
    accuracy = (model(points).argmax(dim=1) == labels).float().mean()
    print(f"\nAt a learning rate of {learning_rate}, {accuracy:.0%} of the answers are right.\n")
    print(bl.inspect(model, loader, loss=loss))
