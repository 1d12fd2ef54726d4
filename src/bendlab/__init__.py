"""Bendlab shows how activation functions bend space and where gradients die."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

# Each name loads its module on first use, so that `import bendlab` is instant.
lazy from bendlab.api.comparison import compare_reports
lazy from bendlab.api.history import History
lazy from bendlab.api.report import Report
lazy from bendlab.api.scene_io import load
lazy from bendlab.engine.data import Dataset, read_data
lazy from bendlab.engine.errors import InputError
lazy from bendlab.engine.initialization import mlp
lazy from bendlab.engine.layers import (
    Conv,
    Features,
    Layer,
    MaxPool,
    Norm,
    Parallel,
    Residual,
    Softmax,
    Sparse,
)
lazy from bendlab.engine.network import Network
lazy from bendlab.engine.regions import Regions, regions
lazy from bendlab.engine.training import Run, train
lazy from bendlab.engine.units import units
lazy from bendlab.hosts.notebook import Widget
lazy from bendlab.hosts.plotting import plot
lazy from bendlab.hosts.saving import save
lazy from bendlab.hosts.show import show
lazy from bendlab.lab.model.scene import Scene

if TYPE_CHECKING or find_spec("torch"):
    lazy from bendlab.pytorch.exporting.conversion import to_torch
    lazy from bendlab.pytorch.huggingface.blocks import block
    lazy from bendlab.pytorch.importing.conversion import from_torch
    lazy from bendlab.pytorch.inspection import inspect
    lazy from bendlab.pytorch.monitoring import monitor_training
    lazy from bendlab.pytorch.monitoring.integrations import (
        create_lightning_callback,
        create_transformers_callback,
    )
    lazy from bendlab.pytorch.monitoring.integrations.tensorboard_log import TensorBoardLog
    lazy from bendlab.pytorch.repair import initialize_weights, prune_units, reinitialize_units
else:
    lazy from bendlab.api.missing_torch import (
        TensorBoardLog,
        block,
        create_lightning_callback,
        create_transformers_callback,
        from_torch,
        initialize_weights,
        inspect,
        monitor_training,
        prune_units,
        reinitialize_units,
        to_torch,
    )

__version__ = "0.1.0"

__all__ = [
    "Conv",
    "Dataset",
    "Features",
    "History",
    "InputError",
    "Layer",
    "MaxPool",
    "Network",
    "Norm",
    "Parallel",
    "Regions",
    "Report",
    "Residual",
    "Run",
    "Scene",
    "Softmax",
    "Sparse",
    "TensorBoardLog",
    "Widget",
    "block",
    "compare_reports",
    "create_lightning_callback",
    "create_transformers_callback",
    "from_torch",
    "initialize_weights",
    "inspect",
    "load",
    "mlp",
    "monitor_training",
    "plot",
    "prune_units",
    "read_data",
    "regions",
    "reinitialize_units",
    "save",
    "show",
    "to_torch",
    "train",
    "units",
]
