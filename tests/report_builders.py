"""Reports with chosen statistics, for the tests of what shows a report."""

from bendlab.api.report import Report
from bendlab.lab.model.measurements import Histogram, ParameterStatistics
from bendlab.lab.model.report import Site


def create_site(**fields):
    defaults = {"name": "body.act", "activation": "relu", "after": "body.fc", "units": 4}
    defaults |= {"values": 100}
    defaults |= {
        "gated": False,
        "has_flat": True,
        "active": 0.5,
        "saturation": 0.0,
        "gradient": None,
    }
    defaults |= {"mean": 0.25, "largest": 3.0, "activity": [0.5] * 4, "asleep": [0, 0, 0]}
    lists = ("silent", "dead", "saturated", "faint", "vanished", "broken")
    return Site(**defaults | {name: [] for name in lists} | fields)


def create_report(*sites, **fields):
    defaults = {
        "model": "Net",
        "samples": 100,
        "sample_name": "samples",
        "padding": 0,
        "unseen": [],
    }
    return Report(**defaults | {"seen": [1, 50, 100], "sites": list(sites)} | fields)


def create_measured_site(name, gradient=1.0, **fields):
    """Create a site of version 2. `gradient` is its norm, or a state that has none."""
    has_norm = not isinstance(gradient, str)
    defaults = {
        "after": name.replace("act", "fc"),
        "rms": 0.5,
        "variation": 0.4,
        "gradient_state": ("finite" if gradient else "zero") if has_norm else gradient,
        "gradient_norm": gradient if has_norm else None,
        "input_histogram": Histogram(edges=[-2, -1, 0, 1, 2], counts=[1, 499, 400, 100]),
    }
    return create_site(name=name, **defaults | fields)


def create_measured_report(*gradients, **fields):
    """Create a report of version 2, with a site and a weight for each of `gradients`."""
    sites = [create_measured_site(f"layers.{n}.act", value) for n, value in enumerate(gradients)]
    parameters = [
        ParameterStatistics(
            name=f"layers.{index}.fc.weight",
            shape=[4, 4],
            norm=2.0,
            use_index=index,
            gradient_state=site.gradient_state,
            gradient_norm=site.gradient_norm,
        )
        for index, site in enumerate(sites)
    ]
    defaults = {"batch_count": 1, "gradient_source": "loss", "parameters": parameters}
    return create_report(*sites, **defaults | fields)
