import pytest
from tiny_models import TEXT, build_tiny_model, build_word_tokenizer

import bendlab as bl
from bendlab.cli.block import block


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    model_directory = tmp_path_factory.mktemp("model")
    build_tiny_model("gpt2").save_pretrained(model_directory)
    build_word_tokenizer().save_pretrained(model_directory)
    return model_directory


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_scene_is_saved_in_a_new_directory(model_directory, tmp_path, encoding):
    (text_path := tmp_path / "notes.txt").write_text(TEXT + "\r\n\r\n", encoding=encoding)
    output = tmp_path / "new" / "block.json"
    block(str(model_directory), layer=1, text=text_path, tokens=("copy", "@2"), output=output)
    assert bl.load(output) == bl.block(model_directory, 1, TEXT, tokens=["copy", "Public"])


def test_output_cannot_replace_the_text_file(model_directory, tmp_path):
    (text_path := tmp_path / "notes.json").write_text(TEXT)
    with pytest.raises(bl.InputError, match="replace the input file"):
        block(str(model_directory), layer=0, text=text_path, output=text_path)
    assert text_path.read_text() == TEXT
