"""Running reductions agree with one reduction of the whole stream."""

import numpy as np
import pytest
import torch

from bendlab.pytorch.inspection.reductions import RunningReduction


class DeviceTensor(torch.Tensor):
    """A CPU tensor that takes the accelerators' code path."""

    is_cpu = False


@pytest.mark.parametrize("tensor_class", [torch.Tensor, DeviceTensor])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("reduce", [torch.sum, torch.amax, torch.amin])
def test_running_reduction_matches_one_reduction(reduce, dtype, tensor_class):
    rows = torch.randn(70, 3, generator=torch.Generator().manual_seed(0)).to(dtype)
    rows[3, 0] = torch.nan
    rows[4, 1] = torch.inf
    rows[5, 1] = -torch.inf
    reduction = RunningReduction(reduce)
    for count, row in enumerate(rows, 1):
        reduction.add(row.as_subclass(tensor_class))
        if count in (2, 70):
            expected = reduce(rows[:count].double(), 0).numpy()
            np.testing.assert_allclose(reduction.fetch_array(np.zeros(3)), expected, rtol=1e-12)
