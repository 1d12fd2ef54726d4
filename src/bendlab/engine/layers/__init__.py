"""Layer types. Each defines its forward pass, forward-mode and reverse-mode derivatives together.

Start with `base.BaseLayer` for the interface, then read `dense.Layer`.
"""

from bendlab.engine.layers.base import BaseLayer, Chain, FactoredGradient
from bendlab.engine.layers.convolution import Conv
from bendlab.engine.layers.dense import Layer
from bendlab.engine.layers.features import Features
from bendlab.engine.layers.max_pool import MaxPool
from bendlab.engine.layers.norm import Norm
from bendlab.engine.layers.parallel import Parallel
from bendlab.engine.layers.residual import Residual
from bendlab.engine.layers.softmax import Softmax
from bendlab.engine.layers.sparse import Sparse

__all__ = [
    "BaseLayer",
    "Chain",
    "Conv",
    "FactoredGradient",
    "Features",
    "Layer",
    "MaxPool",
    "Norm",
    "Parallel",
    "Residual",
    "Softmax",
    "Sparse",
]
