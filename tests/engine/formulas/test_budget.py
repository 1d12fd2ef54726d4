import numpy as np
import pytest

import bendlab as bl
from bendlab.engine.formulas.budget import MAX_OPERATIONS, require_operation_budget
from bendlab.engine.formulas.formula import Formula
from bendlab.engine.formulas.registry import ACTIVATIONS

LONG_FORMULA_OPERATIONS = 160 * 11 + 1


def create_long_formula(index):
    return "gelu(" * 160 + f"z + {index}" + ")" * 160


def test_formula_is_not_built_until_it_is_used():
    formula = Formula(create_long_formula(0))
    assert formula.operation_count == LONG_FORMULA_OPERATIONS
    assert "root" not in vars(formula)


def test_network_over_budget_loads_without_building_formulas(tmp_path):
    layers = [bl.Layer(np.eye(2), activation=create_long_formula(index)) for index in range(8)]
    bl.save(bl.Scene(bl.Network(layers)), tmp_path / "scene.json")
    network = bl.load(tmp_path / "scene.json").network
    assert list(network.layers) == layers
    assert not any("root" in vars(layer.formula) for layer in network.layers)
    with pytest.raises(bl.InputError, match="8,000 operations"):
        require_operation_budget(network.count_operations())


def test_operation_count_includes_features_and_residuals():
    features = bl.Features([create_long_formula(index).replace("z", "x") for index in range(2)])
    block = bl.Residual([bl.Layer(np.eye(2), activation=create_long_formula(0))])
    network = bl.Network([features, block, block, block])
    assert network.count_operations() == 5 * LONG_FORMULA_OPERATIONS


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_named_activation_fits_budget_at_maximum_depth(activation):
    network = bl.mlp([2] * 257, activation)
    assert len(network.layers) == 256
    assert network.count_operations() <= MAX_OPERATIONS
