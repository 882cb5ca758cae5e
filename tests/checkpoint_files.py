"""Checkpoints for tests: a safetensors writer and reader of its own, and the sample folders."""

import json

import ml_dtypes
import numpy as np
import pytest

from optional import SHARED

TYPE_CODES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
    "uint8": "U8",
    "int8": "I8",
    "int32": "I32",
    "int64": "I64",
}

_SAMPLES = SHARED / "checkpoints"
# Tiny models written by llmcompressor, ModelOpt, torchao and transformers, with their expected outputs.
SAMPLE_FOLDERS = [
    pytest.param(path.parent, id=path.parent.name) for path in sorted(_SAMPLES.glob("*/expected.npz"))
]


def file_parts(tensors, metadata=None):
    header, data = {} if metadata is None else {"__metadata__": metadata}, b""
    for name, array in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {
            "dtype": TYPE_CODES[array.dtype.name],
            "shape": list(array.shape),
            "data_offsets": offsets,
        }
        data += array.tobytes()
    return header, data


def write_parts(path, header, data):
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)  # an odd length leaves every tensor unaligned
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def read_parts(path):
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def read_file(path):
    header, data = read_parts(path)
    header.pop("__metadata__", None)
    names = {code: name for name, code in TYPE_CODES.items()}
    return {
        key: np.frombuffer(data[slice(*entry["data_offsets"])], names[entry["dtype"]]).reshape(entry["shape"])
        for key, entry in header.items()
    }


def write_json(path, document):
    path.write_text(json.dumps(document), encoding="utf-8")


def write_folder(folder, tensors, quantization=None, metadata=None):
    write_parts(folder / "model.safetensors", *file_parts(tensors, metadata))
    if quantization is not None:
        write_json(folder / "config.json", {"quantization_config": quantization})
    return folder


def compressed_tensors_config(**weights):
    group = {"targets": ["Linear"], "weights": {"type": "float", "num_bits": 8, **weights}}
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": {"group_0": group},
    }


def random_codes(shape, dtype=ml_dtypes.float8_e4m3fn):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def powers_of_two(shape):
    """Scales that every scale type holds exactly."""
    return np.asarray(2.0 ** np.random.default_rng(1).integers(-8, 8, shape), np.float32)


def real_values(codes, grid, rows, columns):
    """The `[out, in]` weight whose blocks of `rows` by `columns` each have a scale."""
    scales = grid.repeat(rows, axis=0).repeat(columns, axis=1)
    return codes.astype(np.float32) * scales[: codes.shape[0], : codes.shape[1]]


def relative_error(found, expected):
    expected = np.asarray(expected, np.float64)
    return np.linalg.norm(np.asarray(found, np.float64) - expected) / np.linalg.norm(expected)
