import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

import bendlab as bl
from bendlab.cli.publish import publish
from bendlab.hosts.site import output_directory, pyodide_runtime
from bendlab.hosts.site.output_directory import MANIFEST_NAME, write_site


def read_directory(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def offline_cache(monkeypatch, tmp_path):
    """A copy of the cache, and both package indexes at a port of ours that nothing listens on."""
    pyodide_runtime.load_runtime(print)
    cache = shutil.copytree(pyodide_runtime.get_cache_directory(), tmp_path / "cache")
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused_socket.getsockname()[1]}/"
        npm_names = [name for name in os.environ if name.lower().startswith("npm_config_")]
        for name in ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", *npm_names):
            monkeypatch.delenv(name, raising=False)
        for name, value in {
            "BENDLAB_CACHE": str(cache),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": url,
            "NPM_CONFIG_REGISTRY": url,
            "NPM_CONFIG_USERCONFIG": str(tmp_path / "npmrc"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        yield cache


def test_publish_writes_a_small_site_from_the_cache(offline_cache, tmp_path):
    bl.save(bl.Scene(bl.mlp([2, 3, 2]), title="</title><b>"), tmp_path / "Week 1.json")
    command = [sys.executable, "-m", "bendlab", "publish", "out/lab", "Week 1.json"]
    output = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert "week-1.html opens Week 1.json" in output
    files = read_directory(tmp_path / "out" / "lab")
    assert sum(map(len, files.values())) < 11e6
    assert files["index.html"] == files["week-1.html"]
    assert b"<title>&lt;/title&gt;&lt;b&gt; " in files["index.html"]
    assert not any(str(tmp_path).encode() in content for content in files.values())
    # GitHub Pages leaves out such names.
    assert not any(part[0] in "._" for name in files for part in name.split("/"))


@pytest.mark.parametrize(
    ("digest", "name"),
    [
        (pyodide_runtime.PYODIDE_FILES["pyodide.asm.wasm"], "Pyodide"),
        (pyodide_runtime.WHEELS["msgspec-0.23.0"], "msgspec"),
    ],
)
def test_damaged_cache_is_ignored_and_download_failure_is_reported(
    offline_cache, tmp_path, digest, name
):
    (offline_cache / digest).write_bytes(b"damaged")
    with pytest.raises(bl.InputError, match=f"Could not fetch {name}.*offline"):
        publish(tmp_path / "site")
    assert not (tmp_path / "site").exists()


def test_wheel_download_uses_pip_settings_and_checks_the_digest(
    offline_cache, tmp_path, monkeypatch
):
    cached = offline_cache / pyodide_runtime.WHEELS["msgspec-0.23.0"]
    wheel = tmp_path / f"msgspec-0.23.0-cp314-cp314-{pyodide_runtime.PLATFORM}.whl"
    content = cached.read_bytes()
    cached.unlink()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    wheel.write_bytes(content + b"\0")
    with pytest.raises(bl.InputError, match=r"msgspec.*SHA-256"):
        pyodide_runtime.load_runtime(print)
    assert not cached.exists()
    wheel.write_bytes(content)
    pyodide_runtime.load_runtime(print)
    assert cached.read_bytes() == content


@pytest.mark.parametrize("has_deno", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_first_publish_downloads_pyodide(monkeypatch, tmp_path, has_deno):
    pyodide_runtime.load_runtime(print)
    cache = shutil.copytree(pyodide_runtime.get_cache_directory(), tmp_path / "cache")
    (cache / pyodide_runtime.PYODIDE_FILES["pyodide.asm.wasm"]).unlink()
    monkeypatch.setenv("BENDLAB_CACHE", str(cache))
    if not has_deno:
        monkeypatch.setattr(pyodide_runtime, "find_spec", lambda name: None)
    steps = []
    assert pyodide_runtime.load_runtime(steps.append)["pyodide.asm.wasm"].startswith(b"\0asm")
    assert ("Deno" in steps[0]) != has_deno


def test_untitled_scene_uses_its_file_name_and_removed_page_is_reported(tmp_path, capsys):
    write_site(tmp_path, {"week-1.html": b"1", "bendlab-files/old.bin": b"1"})
    bl.save(bl.mlp([2, 2]), tmp_path / "A fold.json")
    publish(tmp_path, tmp_path / "A fold.json")
    assert "<title>A fold · Bendlab" in (tmp_path / "a-fold.html").read_text(encoding="utf-8")
    output = capsys.readouterr().out
    assert "week-1.html is removed" in output
    assert "old.bin" not in output


def test_invalid_arguments_are_named(tmp_path):
    first, second = tmp_path / "a b.json", tmp_path / "A-B.json"
    for path in (first, second):
        bl.save(bl.mlp([2, 2]), path)
    for file_path in (first, tmp_path / "misspelt.TOML"):
        with pytest.raises(bl.InputError, match="Expected a directory"):
            publish(file_path, second)
    with pytest.raises(bl.InputError, match=r"both be a-b\.html"):
        publish(tmp_path / "site", first, second)
    bl.save(bl.Scene(bl.mlp([2, 2]), view="nowhere"), first)
    with pytest.raises(bl.InputError, match=r"a-b\.html.*no view"):
        publish(tmp_path / "site", first)


def test_republishing_changes_only_files_in_the_manifest(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "same.html").write_bytes(b"same")
    first = {"index.html": b"1", "x/old": b"1", "edited.html": b"1", "same.html": b"same"}
    write_site(tmp_path, first)
    (tmp_path / "edited.html").write_text("mine now")
    write_site(tmp_path, {"index.html": b"2", "x/new": b"2"})
    files = read_directory(tmp_path)
    assert json.loads(files.pop(MANIFEST_NAME))["written"].keys() == {"index.html", "x/new"}
    assert files == {
        "notes.txt": b"mine",
        "same.html": b"same",
        "edited.html": b"mine now",
        "index.html": b"2",
        "x/new": b"2",
    }


@pytest.mark.parametrize(
    "create_conflict",
    [
        lambda site: (site / "index.html").write_text("edited"),
        lambda site: (site / "new.html").write_text("mine"),
        lambda site: (site / "new.html").mkdir(),
        lambda site: (site / "new.html").symlink_to(site.parent / "not yet there"),
        lambda site: (site / "x").write_text("a file, not a directory"),
        lambda site: (site / "x").symlink_to(site.parent),
        lambda site: (site / MANIFEST_NAME).write_text('{"mine": 1}'),
    ],
)
def test_conflicting_path_is_refused_before_writing(tmp_path, create_conflict):
    site = tmp_path / "site"
    write_site(site, {"index.html": b"1"})
    create_conflict(site)
    before = read_directory(tmp_path)
    with pytest.raises(bl.InputError, match=r"in the way|not written by"):
        write_site(site, {"a": b"2", "x/y": b"2", "new.html": b"2", "index.html": b"2"})
    assert read_directory(tmp_path) == before


def test_manifest_paths_outside_the_directory_are_ignored(tmp_path):
    site, other = tmp_path / "site", tmp_path / "other"
    site.mkdir()
    other.write_bytes(b"mine")
    digests = [hashlib.sha256(b"mine").hexdigest()]
    (site / MANIFEST_NAME).write_text(
        json.dumps({"written": {"../other": digests, str(other): digests}})
    )
    write_site(site, {"index.html": b"1"})
    assert other.read_bytes() == b"mine"


def test_interrupted_publish_can_be_repeated(tmp_path, monkeypatch):
    write_site(tmp_path, {"a": b"1", "b": b"1"})
    write = output_directory.write_atomically

    def write_until_interrupt(path, content):
        if path.name == "b":
            raise KeyboardInterrupt
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(output_directory, "write_atomically", write_until_interrupt)
        write_site(tmp_path, {"a": b"2", "c": b"2", "b": b"2"})
    write_site(tmp_path, {"a": b"3", "b": b"3"})
    assert {**read_directory(tmp_path), MANIFEST_NAME: 0} == {
        "a": b"3",
        "b": b"3",
        MANIFEST_NAME: 0,
    }
