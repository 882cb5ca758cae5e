"""Building a transformers model around the placeholders of a checkpoint's tensors."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .._files.documents import JsonObject, read_object
from .._files.schemes import CONFIG_NAME
from ._tensors import as_tensor
from ._unread import Entry, UnreadTensor

_GENERATION_CONFIG_NAME = "generation_config.json"


def import_transformers() -> Any:
    """Import it only when it is needed, as that takes seconds."""
    try:
        import transformers
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}; install fbgemm_py[torch]", name=error.name) from error
    return transformers


@contextlib.contextmanager
def _blaming_any(place: Path, action: str) -> Iterator[None]:
    """A bad configuration makes transformers raise almost anything."""
    try:
        yield
    except (MemoryError, ImportError, Warning):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise ValueError(f"{place}: transformers can't {action} ({type(error).__name__}: {cause})") from error


def _without_quantization(document: JsonObject) -> JsonObject:
    return {
        name: _without_quantization(value) if isinstance(value, dict) else value
        for name, value in document.items()
        if name not in ("quantization_config", "compression_config")
    }


def _parse(parser: Any, path: Path, name: str, **options: Any) -> Any:
    """Let transformers parse a clean copy: it refuses a BOM, and would start its own quantizer."""
    document = _without_quantization(read_object(path))
    with tempfile.TemporaryDirectory() as scratch, _blaming_any(path, "use this configuration"):
        Path(scratch, name).write_text(json.dumps(document), encoding="utf-8")
        return parser.from_pretrained(scratch, **options)


def read_config(folder: Path) -> Any:
    """Return the configuration of the dense model. Code that comes with a model is never run."""
    return _parse(
        import_transformers().AutoConfig, folder / CONFIG_NAME, CONFIG_NAME, trust_remote_code=False
    )


def read_generation_config(folder: Path) -> Any:
    """Return the defaults of `generate`, which older models keep in config.json."""
    parser = import_transformers().GenerationConfig
    if (folder / _GENERATION_CONFIG_NAME).is_file():
        return _parse(parser, folder / _GENERATION_CONFIG_NAME, _GENERATION_CONFIG_NAME)
    return _parse(parser, folder / CONFIG_NAME, _GENERATION_CONFIG_NAME, _from_model_config=True)


def saved_class(config: Any) -> Any:
    """Return the class that wrote a checkpoint, or None if transformers has no such class."""
    names = config.architectures if isinstance(config.architectures, list) else []
    return getattr(import_transformers(), str(names[0]), None) if names else None


def build_model(
    folder: Path,
    config: Any,
    model_class: Any,
    entries: list[Entry],
    dtype: torch.dtype,
    placeholder: type[UnreadTensor] = UnreadTensor,
) -> tuple[Any, dict[str, Any]]:
    """Return a model whose matrices are placeholders, and transformers' report of the loading."""
    state = {
        entry.key: placeholder(entry, entry.shape, dtype)
        if len(entry.shape) >= 2 and entry.tensor.dtype.kind not in "iubc"
        else as_tensor(entry.tensor.read())
        for entry in entries
    }
    with _blaming_any(folder, f"load this as {model_class.__name__}"):
        if not issubclass(model_class, import_transformers().PreTrainedModel):
            with torch.device("meta"):  # only an instance tells which class an Auto class picks
                chosen = model_class.from_config(config, trust_remote_code=False)
            model_class, config = type(chosen), chosen.config
        model, report = model_class.from_pretrained(
            None,
            config=config,
            state_dict=state,
            dtype=dtype,
            use_kernels=False,
            ignore_mismatched_sizes=True,  # they are reported below
            output_loading_info=True,
        )
    for key, found, expected in sorted(report["mismatched_keys"]):
        raise ValueError(
            f"{folder}: {key} has the shape {list(found)}, but {CONFIG_NAME} implies {list(expected)}"
        )
    return model, report
