"""`bendlab inspect`, and the loader behind it, on a model saved in a directory."""

import io
import json
import shutil
from contextlib import redirect_stdout

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import bendlab as bl
from bendlab.cli.inspect import inspect
from bendlab.pytorch.huggingface.loading import get_model_name, read_text

WORDS = ["<pad>", "</s>", "?", "the", "river", "bends", "café"]


@pytest.fixture(scope="module")
def saved_model_directory(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    config = transformers.T5Config(
        vocab_size=7, d_model=8, d_kv=4, d_ff=12, num_layers=1, num_heads=2
    )
    model = transformers.T5ForConditionalGeneration(config)
    model.encoder.block[0].layer[1].DenseReluDense.wi.weight.data[5] = 0
    model.save_pretrained(model_directory)
    words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(model_directory)
    return model_directory


@pytest.fixture
def text_path(tmp_path):
    (tmp_path / "text.txt").write_text("the river bends\n" * 10)
    return tmp_path / "text.txt"


def test_inspect_prints_the_table_and_saves_the_report(
    saved_model_directory, text_path, tmp_path, capsys
):
    inspect(
        str(saved_model_directory),
        text=text_path,
        output=tmp_path / "new" / "report.json",
        context=8,
    )
    assert "1 unit is dead" in capsys.readouterr().out
    report = json.loads((tmp_path / "new" / "report.json").read_text())
    assert [site["dead"] for site in report["sites"]] == [[5], []]
    assert report["samples"] == 30 + 5  # Each of five sequences ends in </s>.


@pytest.mark.parametrize("tokens", [8, 10, 20, 34])
def test_truncation_of_the_text_is_reported(saved_model_directory, text_path, capsys, tokens):
    inspect(str(saved_model_directory), text=text_path, tokens=tokens, context=8)
    printed = capsys.readouterr()
    assert f"on {tokens} tokens" in printed.out
    assert "--tokens" in printed.err


def update_config(model_directory, **changes):
    path = model_directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def convert_to_pickle(model_directory):
    (model_directory / "model.safetensors").rename(model_directory / "pytorch_model.bin")


def convert_to_pickle_shards(model_directory):
    convert_to_pickle(model_directory)
    index = {"metadata": {}, "weight_map": {"shared.weight": "pytorch_model.bin"}}
    (model_directory / "model.safetensors.index.json").write_text(json.dumps(index))


def add_remote_code(model_directory):
    (model_directory / "own.py").write_text(f"open({str(model_directory / 'ran')!r}, 'w')")
    update_config(model_directory, model_type="own", auto_map={"AutoConfig": "own.Config"})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (convert_to_pickle, "safetensors"),
        (convert_to_pickle_shards, "safetensors"),
        (shutil.rmtree, "no directory"),
        (add_remote_code, "code of its own"),
        (lambda model_directory: (model_directory / "config.json").unlink(), "no config.json"),
        (
            lambda model_directory: (model_directory / "config.json").write_text("{"),
            "Could not load",
        ),
        (
            lambda model_directory: (model_directory / "model.safetensors").write_text("cut"),
            "Could not load",
        ),
        (lambda model_directory: update_config(model_directory, num_layers=2), "lacks"),
        (
            lambda model_directory: [path.unlink() for path in model_directory.glob("tokenizer*")],
            "no tokenizer",
        ),
    ],
)
def test_unsafe_or_damaged_model_is_refused(
    saved_model_directory, text_path, tmp_path, damage, message
):
    model_directory = shutil.copytree(saved_model_directory, tmp_path / "model")
    damage(model_directory)
    with pytest.raises(bl.InputError, match=message):
        inspect(str(model_directory), text=text_path)
    assert not (model_directory / "ran").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"tokens": 0}, "--tokens"), ({"context": 1}, "--context"), ({"device": "abacus"}, "device")],
)
def test_invalid_option_is_named(saved_model_directory, text_path, options, message):
    with pytest.raises(bl.InputError, match=message):
        inspect(str(saved_model_directory), text=text_path, **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_is_independent_of_its_encoding(text_path, encoding):
    text_path.write_bytes("the café\r\nbends\r\n".encode(encoding))
    assert read_text(text_path) == "the café\nbends"


def test_empty_text_is_refused(text_path):
    text_path.write_text(" \n")
    with pytest.raises(bl.InputError, match="empty"):
        read_text(text_path)


@pytest.mark.parametrize("content", ["−1", "It fell to −1.\n", "naïve “café” × 2", "河は曲がる"])
def test_valid_utf8_is_read_as_utf8(text_path, content):
    text_path.write_bytes(content.encode())
    assert read_text(text_path) == content.strip()


@pytest.mark.parametrize("source", ["{path}", "{path}/", ".", "../{path.name}"])
def test_report_records_model_name_without_path(
    saved_model_directory, text_path, tmp_path, monkeypatch, source
):
    monkeypatch.chdir(saved_model_directory)
    output = tmp_path / "report.json"
    inspect(source.format(path=saved_model_directory), text=text_path, output=output)
    assert bl.load(output).report.model == saved_model_directory.name
    assert saved_model_directory.parent.name not in output.read_text()


def test_model_name_omits_cache_path_and_user_name(tmp_path, monkeypatch):
    home = tmp_path / "alice"
    snapshot = home / "hub" / "models--google-t5--t5-small" / "snapshots" / "df1b051"
    snapshot.mkdir(parents=True)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    model = torch.nn.Identity()
    assert get_model_name(snapshot, model) == "google-t5/t5-small"
    assert get_model_name("google-t5/t5-small", model) == "google-t5/t5-small"
    assert get_model_name("~", model) == "Identity"


def test_report_prints_to_cp1252_stream(saved_model_directory, text_path, tmp_path):
    directory = shutil.copytree(saved_model_directory, tmp_path / "modèle-模型")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="cp1252")) as stream:
        inspect(str(directory), text=text_path, output=tmp_path / "report.json")
    assert stream.buffer.getvalue().decode("cp1252").startswith("modèle-??: 2 sites")
    assert bl.load(tmp_path / "report.json").report.model == "modèle-模型"
