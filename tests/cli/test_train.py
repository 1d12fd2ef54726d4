import os
import subprocess
import sys

import numpy as np
import pytest
from tables import create_iris_csv, create_penguins_csv

import bendlab as bl
from bendlab.cli.train import train
from bendlab.engine.training import Run
from bendlab.lab.model.prepared_dataset import get_prepared_dataset


@pytest.fixture
def houses_csv(tmp_path):
    rng = np.random.default_rng(0)
    area, year = rng.uniform(40, 200, 300), rng.uniform(1950, 2020, 300)
    price = 3000 * area + 40 * (year - 1985) ** 2
    rows = (
        f"{a:.2f};{y:.0f};{p:.2f};{'big' if a > 120 else 'small'}"
        for a, y, p in zip(area, year, price, strict=True)
    )
    path = tmp_path / "houses.csv"
    path.write_text("Houses\n\nArea;Year;Price;Size\n" + "\n".join(rows).replace(".", ","))
    return path


def test_saved_network_uses_the_data_units(houses_csv):
    output = houses_csv.parent / "new" / "model.json"
    command = [
        sys.executable,
        "-m",
        "bendlab",
        "train",
        houses_csv,
        "-o",
        output,
        "--target",
        "price",
    ]
    stdout = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "From Area and Year to Price (numbers)" in stdout
    scene, data = bl.load(output), bl.read_data(houses_csv, target="Price")
    assert np.array_equal(scene.data.targets, data.targets)
    assert (
        np.abs(scene.network(data.points)[:, 0] - data.targets).mean() < 0.02 * data.targets.std()
    )


def test_class_names_stay_text(houses_csv, capsys):
    train(
        houses_csv,
        output=houses_csv.with_suffix(".json"),
        epochs=60,
        hidden="8",
        activation="SwiGLU",
    )
    scene = bl.load(houses_csv.with_suffix(".json"))
    predicted_classes = np.where(scene.network(scene.data.points)[:, 0] > 0, "small", "big")
    assert (predicted_classes == scene.data.targets).mean() > 0.98
    assert (scene.view, scene.epoch) == ("train", 60)
    assert "2 classes: big, small" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "Price", "hidden": "none", "optimizer": "sgd", "learning_rate": 9}, "diverged"),
        ({"learning_rate": 1000, "target": "Price", "batch_size": 240}, "Training failed"),
        ({"learning_rate": 1000, "epochs": 20}, "Training failed"),
        ({"learning_rate": 0, "epochs": 2}, "above 0"),
        ({"x": "Rooms"}, "Area, Year, Price, Size"),
        ({"task": "numbers"}, "are text"),
        ({"hidden": "4x4"}, "widths"),
        ({"learning_rate": -1}, "learning_rate"),
        ({"batch_size": 0}, "batch_size"),
        ({"test_share": 2}, "test_share"),
        ({"epochs": -1}, "epochs"),
    ],
)
def test_failure_is_explained_and_preserves_the_output_file(houses_csv, options, message):
    output = houses_csv.with_suffix(".json")
    output.write_text("old")
    with pytest.raises(bl.InputError, match=message):
        train(houses_csv, output=output, **options)
    assert output.read_text() == "old"


@pytest.mark.parametrize("completed_epochs", [0, 3])
@pytest.mark.parametrize("output_exists", [False, True])
def test_ctrl_c_saves_progress_but_replaces_no_file(
    houses_csv, monkeypatch, completed_epochs, output_exists
):
    def train_until_interrupt(run, train_epoch=Run.train_epoch):
        if run.epochs == completed_epochs:
            raise KeyboardInterrupt
        return train_epoch(run)

    monkeypatch.setattr(Run, "train_epoch", train_until_interrupt)
    output = houses_csv.with_suffix(".json")
    if output_exists:
        output.write_text("old")
    with pytest.raises(SystemExit, match="130"):
        train(houses_csv, output=output, epochs=50)
    saved_paths = set(houses_csv.parent.glob("*.json"))
    if output_exists:
        assert output.read_text() == "old"
        saved_paths.remove(output)
    assert [bl.load(path).epoch for path in saved_paths] == ([3] if completed_epochs else [])


def test_saved_epoch_has_the_lowest_validation_loss(tmp_path, capsys):
    path = tmp_path / "iris.csv"
    path.write_bytes(create_iris_csv())
    train(path, output=tmp_path / "iris.json")
    scene = bl.load(tmp_path / "iris.json")
    dataset = get_prepared_dataset(scene)
    logits = scene.network(dataset.points[dataset.test])
    correct_logits = logits[np.arange(30), dataset.targets[dataset.test].astype(int)]
    loss = np.mean(np.logaddexp.reduce(logits, axis=1) - correct_logits)
    stdout = capsys.readouterr().out
    assert f"validation loss {loss:.4g}" in stdout
    assert "test" not in stdout.replace(str(tmp_path), "")
    assert loss < 0.7 * np.log(3)
    assert scene.training_history is not None

    train(path, output=tmp_path / "last.json", epochs=1000)
    assert float(capsys.readouterr().out.split("test loss ")[1].split(",")[0]) > loss


def test_small_file_also_gets_a_validation_set(tmp_path, capsys):
    path = tmp_path / "iris.csv"
    path.write_bytes(b"\n".join(create_iris_csv().splitlines()[::2]))
    train(path, output=tmp_path / "iris.json", batch_size=60)
    assert "75 rows, 15 held out as a validation set" in capsys.readouterr().out


def test_unwritable_output_is_refused_before_training(houses_csv, monkeypatch):
    monkeypatch.delattr(Run, "start")
    with pytest.raises(bl.InputError, match="not a directory"):
        train(houses_csv, output=houses_csv / "model.json")


def test_skipped_rows_are_printed_and_saved(tmp_path, capsys):
    path = tmp_path / "penguins.csv"
    path.write_bytes(create_penguins_csv())
    train(path, output=tmp_path / "model.json", epochs=2)
    assert "Skipped 2 rows with a missing value: 5, 273." in capsys.readouterr().out
    assert bl.load(tmp_path / "model.json").data.skipped_rows == (5, 273)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("1;2;1.250\n3;5;2.500\n", '--decimal "," to read it as 1250'),
        ("10,20,t\n14,3,0\n9,25,1\n", "--header to .* --no-header to"),
        ("a,1,2,3\nb,2,1,4\nSumme,3,3,7\n", "--summary-rows skip"),
        ("1,2,Aa\n3,4,aa\n", "--task classes"),
    ],
)
def test_ambiguity_names_the_command_line_option(tmp_path, text, advice):
    (tmp_path / "f.csv").write_text(text)
    with pytest.raises(bl.InputError, match=advice):
        train(tmp_path / "f.csv", output=tmp_path / "model.json")


def test_output_is_escaped_on_a_legacy_pipe(tmp_path):
    (tmp_path / "f.csv").write_text("x,y,kind\n1,2,犬\n3,4,b\n", encoding="utf-8")
    command = [sys.executable, "-m", "bendlab", "train", "f.csv", "-o", "m.json", "--epochs", "9"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    stdout = subprocess.check_output(command, cwd=tmp_path, env=environment)
    assert rb"b, \u72ac" in stdout
    assert bl.load(tmp_path / "m.json").data.targets.tolist() == ["犬", "b"]


def test_hidden_widths_are_sized_by_their_real_parameter_count(houses_csv):
    output = houses_csv.with_suffix(".json")
    options = {"hidden": "1024,4,4,4,4,4", "activation": "tanh", "target": "price", "epochs": 3}
    train(houses_csv, output=output, **options)
    assert bl.load(output).network.parameter_count == 7257


def test_network_that_starts_silent_gets_no_advice_about_the_rate(houses_csv):
    with pytest.raises(bl.InputError, match=r"silent before training.*--hidden.*--seed") as caught:
        train(
            houses_csv, output=houses_csv.with_suffix(".json"), hidden="1,1,1,1,1,1,1,1", epochs=5
        )
    assert "--learning-rate" not in str(caught.value)


def test_layer_that_falls_silent_is_named(houses_csv):
    with pytest.raises(bl.InputError, match=r"layer \d fell silent.*--hidden.*--learning-rate"):
        train(
            houses_csv,
            output=houses_csv.with_suffix(".json"),
            hidden="4,4",
            learning_rate=30,
            epochs=20,
        )
