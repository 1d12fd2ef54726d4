"""`bl.TensorBoardLog`, read back from real event files."""

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.tensorboard import SummaryWriter

import bendlab as bl


def run_training(log, bias=0.0):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))
    nn.init.constant_(model[0].bias, bias)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with bl.monitor_training(model, optimizer, interval=3, log=log, path=False) as history:
        for inputs in torch.randn(9, 256, 4):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), inputs[:, :3].argmax(1)).backward()
            optimizer.step()
    return history


def read_events(directory):
    return EventAccumulator(str(directory), size_guidance={"histograms": 0}).Reload()


def test_event_file_holds_every_metric_and_histogram_before_it_is_closed(tmp_path):
    with bl.TensorBoardLog(tmp_path) as log:
        history = run_training(log)
        events = read_events(tmp_path)
    assert history.steps == [0, 3, 6]
    for step in history.steps:
        for name, expected in history.to_metrics(step).items():
            values = {event.step: event.value for event in events.Scalars(f"bendlab/{name}")}
            assert values[step] == pytest.approx(expected)
    for tag, attribute in [("input", "input_histogram"), ("log10_gradient", "gradient_histogram")]:
        histogram_events = events.Histograms(f"bendlab/sites/1/{tag}")
        assert [event.step for event in histogram_events] == history.steps
        for event in histogram_events:
            expected = getattr(history.get_report(event.step).sites[0], attribute)
            assert event.histogram_value.bucket_limit == pytest.approx(expected.edges)
            assert event.histogram_value.bucket == [0, *expected.counts]
            assert event.histogram_value.num == sum(expected.counts) > 0


def test_site_without_a_gradient_has_only_an_input_histogram(tmp_path):
    with bl.TensorBoardLog(tmp_path) as log:
        run_training(log, bias=-100)
    events = read_events(tmp_path)
    assert events.Tags()["histograms"] == ["bendlab/sites/1/input"]
    histogram = events.Histograms("bendlab/sites/1/input")[-1].histogram_value
    assert histogram.sum / histogram.num == pytest.approx(-100, abs=0.5)


def test_shared_writer_stays_open(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        with bl.TensorBoardLog(writer, prefix="") as log:
            log({"first": 1.0}, 5)
        writer.add_scalar("second", 2.0, 5)
    assert len(list(tmp_path.iterdir())) == 1
    assert read_events(tmp_path).Tags()["scalars"] == ["first", "second"]


def test_unused_log_creates_no_file(tmp_path):
    bl.TensorBoardLog(tmp_path / "events").close()
    assert list(tmp_path.iterdir()) == []


def test_invalid_destination_is_refused():
    with pytest.raises(bl.InputError, match="a directory or a SummaryWriter, got 3"):
        bl.TensorBoardLog(3)
