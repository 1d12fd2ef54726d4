import pytest

from bendlab.engine.errors import InputError
from bendlab.engine.text import decode_text, replace_control_characters


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "Möwe, 5 €\r\n"])
def test_text_is_decoded_without_log_messages(text, encoding, caplog):
    assert decode_text(text.encode(encoding), "f.txt") == text
    assert caplog.records == []


@pytest.mark.parametrize("text", ["The slope is −1.", '<?xml encoding="latin-1"?>猫'])
def test_valid_utf8_is_always_utf8(text):
    assert decode_text(text.encode(), "f.txt") == text


@pytest.mark.parametrize("content", [b"a\0b", b"\x81\x8d"])
def test_binary_content_is_refused(content):
    with pytest.raises(InputError, match=r"f\.txt to be plain text"):
        decode_text(content, "f.txt")


def test_control_characters_are_replaced():
    text = "é\x1b[2J\n\u200d\ud800"
    assert replace_control_characters(text) == "é?[2J???"
    assert replace_control_characters(text, " ", keep_formatting=True) == "é [2J \u200d "
