import os
from pathlib import Path

import msgspec
import pytest

import bendlab as bl
from bendlab.lab.model.scene import LIGHT_FIELDS
from bendlab.lab.storage.atomic_write import write_atomically
from bendlab.lab.storage.output_files import check_output_path

NETWORK = bl.mlp([2, 3, 1])
REPORT = bl.load(Path(__file__).parents[1] / "saved" / "1" / "report.json").report
WRITERS = [lambda path: bl.save(NETWORK, path), REPORT.save]


@pytest.mark.parametrize("write", WRITERS, ids=["scene", "report"])
@pytest.mark.parametrize("name", ["lesson.toml", ".toml", "a.PNG", "data.csv", "script.py"])
def test_save_refuses_other_suffixes(write, name, tmp_path):
    (path := tmp_path / name).write_text("original")
    with pytest.raises(bl.InputError, match=rf"end in \.json.* got .*{name}"):
        write(path)
    assert path.read_text() == "original"


@pytest.mark.parametrize("write", [*WRITERS, lambda path: write_atomically(path, b"new")])
def test_read_only_file_is_not_replaced(write, tmp_path):
    (path := tmp_path / "scene.json").write_text("original")
    path.chmod(0o444)
    with pytest.raises(bl.InputError, match="read-only"):
        write(path)
    assert path.read_text() == "original"


def test_check_output_path_names_the_cause_and_creates_nothing(tmp_path):
    (input_path := tmp_path / "input.json").touch()
    (tmp_path / "directory.json").mkdir()
    (tmp_path / "locked").mkdir(0o555)
    (tmp_path / "link.json").symlink_to(input_path)
    os.mkfifo(tmp_path / "pipe.json")
    for name, expected in {
        "directory.json": "is a directory",
        "pipe.json": "not a regular file",
        "link.json": "replace the input file",
        "input.json/new/a.json": "is not a directory",
        "locked/new/a.json": "locked is read-only",
    }.items():
        with pytest.raises(bl.InputError, match=expected):
            check_output_path(tmp_path / name, [".json"], input_paths=[input_path])
    check_output_path(tmp_path / "new" / "A.JSON", [".json"])
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", sorted(set(bl.Scene.__struct_fields__) - set(LIGHT_FIELDS)))
@pytest.mark.parametrize("value", ["x", {"plane": 1}])
def test_every_heavy_field_is_validated(name, value):
    with pytest.raises(bl.InputError, match="Expected"):
        bl.Scene(NETWORK).replace(**{name: value})


def test_content_that_would_not_load_is_not_saved(tmp_path):
    invalid = msgspec.structs.replace(REPORT, samples=-1)
    for write in (invalid.save, lambda path: bl.save(invalid, path)):
        with pytest.raises(bl.InputError, match=r"Nothing was saved.*samples"):
            write(tmp_path / "report.json")
    assert not list(tmp_path.iterdir())


def test_scene_is_not_saved_as_html(tmp_path):
    with pytest.raises(bl.InputError, match=r"end in \.json, got"):
        bl.save(NETWORK, tmp_path / "scene.html")


@pytest.mark.parametrize("name", ["name", "s.v1", "gain-0.5"])
def test_name_without_a_format_suffix_is_saved_and_loaded(name, tmp_path):
    bl.save(NETWORK, tmp_path / name)
    assert bl.load(tmp_path / name).network == NETWORK
    REPORT.save(tmp_path / name)
    assert bl.load(tmp_path / name).report == REPORT
