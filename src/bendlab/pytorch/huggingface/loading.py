"""Loading of Hugging Face language models and their input text.

Models are untrusted: only safetensors weights are read, and no remote code is run.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch
lazy import huggingface_hub
lazy import transformers

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.limits import require_at_most
from bendlab.engine.text import decode_text

_MAX_TEXT_BYTES = 100_000_000
# For models without a position limit, such as T5.
_MAX_CONTEXT_LENGTH = 1 << 20
_WEIGHTS_FILE = "model.safetensors"
_SHARD_INDEX_FILE = "model.safetensors.index.json"
_DOWNLOAD_PATTERNS = ["model*.safetensors", "*.json", "*.txt", "*.model", "*.spm", "*.codes"]


class PretrainedModel(NamedTuple):
    """A language model with its tokenizer.

    Attributes:
        model: A Transformers model.
        tokenizer: A Transformers tokenizer.
    """

    model: Any
    tokenizer: Any

    @property
    def context_length(self) -> int:
        """The maximum number of tokens in one sequence."""
        config = self.model.config.get_text_config()
        position_count = getattr(config, "max_position_embeddings", None)
        if position_count is None or position_count <= 0:
            position_count = _MAX_CONTEXT_LENGTH
        return int(min(self.tokenizer.model_max_length, position_count))

    def build_inputs(self, token_ids: torch.Tensor) -> dict[str, Any]:
        """Build keyword arguments that run unpadded sequences through every layer.

        Args:
            token_ids: Shape (sequences, tokens).

        Returns:
            Tensors on the model's device. The decoder of an encoder-decoder model receives the
            same tokens shifted right by one, as in training.
        """
        token_ids = token_ids.to(self.model.device)
        mask = torch.ones_like(token_ids)
        inputs = {"input_ids": token_ids, "attention_mask": mask}
        if self.model.config.is_encoder_decoder:
            decoder_ids = token_ids.roll(1, dims=1)
            decoder_ids[:, 0] = _get_decoder_start_id(self.model.config)
            inputs |= {"decoder_input_ids": decoder_ids, "decoder_attention_mask": mask}
        return inputs


def load_pretrained(
    source: str | PathLike[str], dtype: torch.dtype | str = "auto"
) -> PretrainedModel:
    """Load a text model and its tokenizer.

    Args:
        source: A name on the Hugging Face Hub, or a directory.
        dtype: The dtype of the loaded weights or its name. "auto" keeps that of the checkpoint.

    Returns:
        The model in eval mode, with the head that it was saved with, and its tokenizer.

    Raises:
        InputError: If the model is missing, damaged, incomplete, quantized, not a text model or
            not in safetensors format, or if it requires remote code.
        ModuleNotFoundError: If Transformers is not installed.
    """
    if find_spec("transformers") is None:
        message = "A Hugging Face model needs Transformers: pip install transformers"
        raise ModuleNotFoundError(message, name="transformers")

    name = str(source)
    directory = _resolve_directory(name)
    _require_safetensors(directory, name)
    with suppress_logging(), _translate_errors(name):
        model = _load_model(directory, name, dtype)
        tokenizer = transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
    # Without tokenizer files, Transformers builds a vocabulary of special tokens only.
    ordinary_tokens = set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens) - {"▁"}
    if not ordinary_tokens:
        raise InputError(f"{format_value(name)} has no tokenizer. Save one in the same directory.")
    return PretrainedModel(model.eval(), tokenizer)


def get_model_name(source: str | PathLike[str], model: torch.nn.Module) -> str:
    """Return a name for files that are shared, which reveals no local path or user name.

    Args:
        source: A name on the Hugging Face Hub, or a directory.
        model: The model that was loaded from `source`.

    Returns:
        The Hub name, also for a snapshot in the Hub's cache. For another directory, its last
        component, or the model's class name if that is the name of the home directory.
    """
    path = Path(source).expanduser()
    if not path.is_dir():
        return str(source)
    path = path.resolve()
    repository = path.parent.parent.name
    if path.parent.name == "snapshots" and repository.startswith("models--"):
        return repository.removeprefix("models--").replace("--", "/")
    return type(model).__name__ if path.name in ("", Path.home().name) else path.name


def read_text(path: str | PathLike[str]) -> str:
    """Read a plain text file.

    Args:
        path: The file's path.

    Returns:
        Its text, stripped, with every line ending converted to a newline.

    Raises:
        InputError: If the file is empty, is larger than 100 MB or cannot be decoded.
    """
    with Path(path).open("rb") as file:
        content = file.read(_MAX_TEXT_BYTES + 1)
    require_at_most(len(content), _MAX_TEXT_BYTES, "bytes of text")
    text = "\n".join(decode_text(content, str(path)).splitlines()).strip()
    if not text:
        raise InputError(f"Expected some text in {path}, but it is empty.")
    return text


def read_sample_text() -> str:
    """Return the built-in text: about 2,000 words of English in many styles, with a little code."""
    return resources.files(__package__).joinpath("sample.txt").read_text("utf-8").strip()


def _get_decoder_start_id(config: Any) -> int:
    for attribute in ("decoder_start_token_id", "pad_token_id"):
        token_id: int | None = getattr(config, attribute, None)
        if token_id is not None:
            return token_id
    return 0


def _resolve_directory(name: str) -> Path:
    """Return the local directory of a model, and download it first if `name` is a Hub name."""
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise InputError(
            f"Expected a model's directory or its name, but {format_value(name)} is a file."
        )
    if path.is_absolute() or name.startswith("."):
        raise InputError(f"There is no directory {format_value(name)}.")
    try:
        # `from_pretrained` would request a public conversion of a model without safetensors.
        snapshot = huggingface_hub.snapshot_download(
            name, allow_patterns=_DOWNLOAD_PATTERNS, ignore_patterns=["*/*"]
        )
    except Exception as error:  # The Hub's client shares no base class with its HTTP library.
        raise InputError(
            f"{format_value(name)} is not a directory, and the Hugging Face Hub did not return a "
            f"model of that name: {_summarize_error(error)}"
        ) from error
    return Path(snapshot)


def _require_safetensors(directory: Path, name: str) -> None:
    if not (directory / "config.json").is_file():
        raise InputError(
            f"{format_value(name)} has no config.json, so it is not a Hugging Face model."
        )
    weight_files = [_WEIGHTS_FILE]
    index_path = directory / _SHARD_INDEX_FILE
    if not (directory / _WEIGHTS_FILE).is_file() and index_path.is_file():
        with _translate_errors(name):
            weight_files = list(json.loads(index_path.read_bytes())["weight_map"].values())
    for file_name in weight_files:
        if not str(file_name).endswith(".safetensors") or not (directory / file_name).is_file():
            raise InputError(
                f"{format_value(name)} has no complete weights in safetensors. Other formats can "
                "run code as they load, so they are not read."
            )
    if (directory / "adapter_config.json").exists():
        raise InputError(f"{format_value(name)} holds an adapter. Merge it into its model first.")


def _load_model(directory: Path, name: str, dtype: torch.dtype | str) -> Any:
    config = _load_config(directory, name)
    model, loading_info = _get_model_class(config).from_pretrained(
        directory,
        config=config,
        dtype=dtype,
        use_safetensors=True,
        trust_remote_code=False,
        attn_implementation=None,  # A config may name a kernel, which is remote code too.
        output_loading_info=True,
    )
    if model.main_input_name != "input_ids":
        raise InputError(
            f"Expected a text model, but {format_value(name)} takes {model.main_input_name}. "
            "Load it in Python and pass it to bl.inspect with your own batches."
        )
    missing_keys = loading_info["missing_keys"]
    if missing_keys:
        raise InputError(
            f"{format_value(name)} lacks {len(missing_keys)} of its weights, such as "
            f"{min(missing_keys)}. They would be initialized randomly."
        )
    return model


def _load_config(directory: Path, name: str) -> Any:
    fields = json.loads((directory / "config.json").read_bytes())
    if "auto_map" in fields and fields.get("model_type") not in transformers.CONFIG_MAPPING:
        raise InputError(f"{format_value(name)} needs code of its own, which Bendlab does not run.")
    if fields.get("quantization_config"):
        raise InputError(f"{format_value(name)} is quantized. Use the unquantized model.")
    config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False)
    config.transformers_weights = None  # It could name a file in another format.
    return config


def _get_model_class(config: Any) -> Any:
    """Return the first of `config.architectures` that Transformers defines, or `AutoModel`."""
    for architecture in config.architectures or ():
        candidate = getattr(transformers, architecture, None)
        if isinstance(candidate, type) and issubclass(candidate, transformers.PreTrainedModel):
            return candidate
    return transformers.AutoModel


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """Raise any failure to load the model `name` as an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # A damaged file may raise anything, from any of four libraries.
        message = f"Could not load {format_value(name)}: {_summarize_error(error)}"
        raise InputError(message) from error


@contextmanager
def suppress_logging() -> Iterator[None]:
    """Disable the warnings and progress bars of Transformers temporarily."""
    logging: Any = transformers.logging
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


def _summarize_error(error: Exception) -> str:
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
