"""`from_pretrained` on dense and fp8 folders, and on what `save_pretrained` writes."""

import json

import numpy as np
import pytest

from checkpoint_files import SAMPLE_FOLDERS, file_parts, read_file, relative_error, write_json, write_parts
from optional import require
from tiny_models import ARCHITECTURES, TOKENS, dense_twin, outputs, packed_layers, tiny_model

torch = require("torch")
transformers = require("transformers")
fbt = require("fbgemm_py.torch")

E4M3 = "float8_e4m3fn"


def saved(name, folder, dtype=torch.float32, **options):
    """Save a tiny model, and return it in float32 as transformers loads it."""
    model = tiny_model(name).to(dtype)
    model.save_pretrained(folder, **options)
    return type(model).from_pretrained(folder, dtype=torch.float32, use_kernels=False)


def edit_tensors(folder, edit):
    path = folder / "model.safetensors"
    write_parts(path, *file_parts(edit(read_file(path)), {"format": "pt"}))


def edit_config(folder, **changes):
    write_json(folder / "config.json", json.loads((folder / "config.json").read_text()) | changes)


def storage(model):
    return {
        name: (layer.packed.dtype, layer.packed.block, layer.packed.codes().tobytes())
        for name, layer in packed_layers(model).items()
    }


@pytest.mark.parametrize("folder", SAMPLE_FOLDERS)
def test_sample_checkpoints_give_their_expected_logits(folder, tmp_path):
    expected, model = np.load(folder / "expected.npz"), fbt.from_pretrained(folder, "float16")
    tokens = torch.from_numpy(expected["input_ids"])
    assert relative_error(outputs(model, tokens), expected["logits"]) < 1e-4
    assert model.model.layers[0].mlp.down_proj.packed.dtype == E4M3
    model.save_pretrained(tmp_path)
    assert torch.equal(outputs(fbt.from_pretrained(tmp_path), tokens), outputs(model, tokens))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_dense_weights_keep_the_files_type(name, tmp_path):
    dense = saved(name, tmp_path, torch.bfloat16, max_shard_size="20KB")
    model = fbt.from_pretrained(tmp_path, model_class=type(dense))
    assert {layer.packed.dtype.name for layer in packed_layers(model).values()} == {"bfloat16"}
    assert {type(parameter) for parameter in model.parameters()} == {torch.nn.Parameter}
    assert model.dtype == torch.float32
    assert not model.training
    assert relative_error(outputs(model), outputs(dense)) < 1e-5


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_options_mean_what_they_do_in_pack_model(name, tmp_path):
    options = {"dtype": "float8_e5m2", "block": (32, 5), "skip": ["*.mlp"], "head": True}
    expected = fbt.pack_model(saved(name, tmp_path), **options)
    model = fbt.from_pretrained(str(tmp_path), **options)
    assert storage(model) == storage(expected)
    assert torch.equal(outputs(model), outputs(expected))


def test_no_matrix_is_ever_dense_in_torch(tmp_path, monkeypatch):
    saved("llama", tmp_path, torch.bfloat16)
    monkeypatch.setattr(fbt._unread.UnreadTensor, "compute", lambda _: pytest.fail("a matrix was widened"))
    model = fbt.from_pretrained(tmp_path, E4M3)
    assert {parameter.ndim for parameter in model.parameters()} == {1}
    assert model.lm_head.packed is model.model.embed_tokens.packed


@pytest.mark.parametrize("activation_dtype", [torch.bfloat16, "float16"])
def test_narrow_activations(activation_dtype, tmp_path):
    dense = saved("llama", tmp_path)
    model = fbt.from_pretrained(tmp_path, E4M3, activation_dtype=activation_dtype)
    assert str(model(TOKENS).logits.dtype).endswith(str(activation_dtype))
    assert relative_error(outputs(model), outputs(dense_twin(dense, model))) < 0.05


@pytest.mark.parametrize("name", ["llama", "untied", "gpt2", "t5", "bert", "mixtral"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": E4M3, "block": (32, 20)},
        {"dtype": "float8_e4m3b11fnuz", "block": "tensor", "head": True},
    ],
    ids=["dense", "ragged", "bytes"],
)
def test_save_pretrained_writes_what_from_pretrained_reads(name, options, tmp_path):
    model = fbt.pack_model(tiny_model(name), **options)
    model.save_pretrained(tmp_path)
    loaded = fbt.from_pretrained(tmp_path, model_class=type(model))
    assert storage(model).items() <= storage(loaded).items()
    assert torch.equal(outputs(loaded), outputs(model))


def test_layers_with_different_blocks_are_saved_as_such(tmp_path):
    model = fbt.pack_model(tiny_model("llama"), E4M3, block=(32, 20), skip=["*.mlp"])
    fbt.pack_model(model, "float8_e5m2", block=(40, 16)).save_pretrained(tmp_path, max_shard_size="8KB")
    assert storage(fbt.from_pretrained(tmp_path)) == storage(model)


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_skipped_fp8_layers_hold_their_real_values(name, tmp_path):
    model = fbt.pack_model(tiny_model(name), E4M3)
    model.save_pretrained(tmp_path)
    loaded = fbt.from_pretrained(tmp_path, skip=["*"])
    assert not packed_layers(loaded)
    assert loaded.get_input_embeddings().weight is loaded.get_output_embeddings().weight
    assert relative_error(outputs(loaded), outputs(model)) < 1e-5


def with_fp8(marker):
    """Give each matching weight e4m3fn codes, and one scale for each row of the file's matrix."""

    def edit(tensors):
        for key in [key for key in tensors if marker in key and key.endswith(".weight")]:
            scale = np.abs(tensors[key]).max(axis=1, keepdims=True) / 256
            tensors |= {key: (tensors[key] / scale).astype(E4M3), f"{key}_scale": scale}
        return tensors

    return edit


def dequantized(tensors):
    weights = {key: tensor for key, tensor in tensors.items() if not key.endswith("_scale")}
    return {
        key: tensor.astype(np.float32) * tensors.get(f"{key}_scale", 1) for key, tensor in weights.items()
    }


def test_fp8_conv1d_weights_of_other_writers_keep_their_orientation(tmp_path):
    model_class = type(saved("gpt2", tmp_path))
    edit_tensors(tmp_path, with_fp8(".c_"))
    model = fbt.from_pretrained(tmp_path)
    edit_tensors(tmp_path, dequantized)
    assert model.transformer.h[0].attn.c_proj.packed.dtype == E4M3
    assert (
        relative_error(outputs(model), outputs(model_class.from_pretrained(tmp_path, use_kernels=False)))
        < 1e-5
    )


def test_fp8_experts_that_transformers_merges_are_right_and_reported(tmp_path):
    model_class = type(saved("mixtral", tmp_path))
    edit_tensors(tmp_path, with_fp8(".experts."))
    with pytest.warns(UserWarning, match="merges or splits these fp8 weights.*experts"):
        model = fbt.from_pretrained(tmp_path)
    edit_tensors(tmp_path, dequantized)
    assert (
        relative_error(outputs(model), outputs(model_class.from_pretrained(tmp_path, use_kernels=False)))
        < 1e-5
    )


def test_configurations_saved_on_windows(tmp_path):
    folder = tmp_path / "modèle 模型"
    model = tiny_model("llama")
    model.generation_config.max_new_tokens = 3
    model.save_pretrained(folder)
    for path in folder.glob("*.json"):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert torch.equal(fbt.from_pretrained(folder).generate(TOKENS), model.generate(TOKENS))


def test_a_folder_without_a_generation_config(tmp_path):
    saved("llama", tmp_path)
    (tmp_path / "generation_config.json").unlink()
    assert fbt.from_pretrained(tmp_path).generation_config.eos_token_id == 2


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors: {k: v for k, v in tensors.items() if "up_proj" not in k}, "lacks tensors.*up_proj"),
        (
            lambda tensors: {k: v for k, v in tensors.items() if "embed" not in k},
            "lacks tensors.*embed_tokens",
        ),
        (
            lambda tensors: tensors | {"model.layers.0.mlp.up_proj.weight_scale": np.ones(1)},
            "scales that belong to no fp8 weight.*up_proj",
        ),
        (
            lambda tensors: {k: v.astype(np.int8) if "up_proj" in k else v for k, v in tensors.items()},
            "up_proj.*integer",
        ),
    ],
)
def test_weights_are_never_made_up_or_left_unscaled(edit, message, tmp_path):
    saved("llama", tmp_path)
    edit_tensors(tmp_path, edit)
    with pytest.raises(ValueError, match=message):
        fbt.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"intermediate_size": 81}, r"proj\.weight has the shape .*config\.json implies"),
        ({"num_attention_heads": 0}, "transformers can't"),
        ({"model_type": "unheard-of"}, r"config\.json: .*unheard-of"),
        ({"quantization_config": {"quant_method": "awq"}}, r"config\.json: .*awq"),
    ],
)
def test_a_configuration_that_does_not_fit_is_named(changes, message, tmp_path):
    saved("llama", tmp_path)
    edit_config(tmp_path, **changes)
    with pytest.raises(ValueError, match=message):
        fbt.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, FileNotFoundError, "absent"),
        ({"name_or_path": __file__}, NotADirectoryError, "folder"),
        ({"name_or_path": None}, TypeError, "name_or_path"),
        ({"dtype": "int4"}, TypeError, "dtype"),
        ({"activation_dtype": E4M3}, TypeError, "activation_dtype"),
        ({"model_class": torch.nn.Linear}, TypeError, "model_class"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        fbt.from_pretrained(**{"name_or_path": "./absent"} | options)


def test_a_hub_name_downloads_only_the_indexed_shards(tmp_path, monkeypatch):
    dense, requests = saved("llama", tmp_path, max_shard_size="40KB"), []

    def download(name, allow_patterns, revision, token):
        requests.append((name, revision, token, allow_patterns))
        return str(tmp_path)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    model = fbt.from_pretrained("owner/model", revision="v2", token=False)
    assert relative_error(outputs(model), outputs(dense)) < 1e-5
    assert requests[-1] == (
        "owner/model",
        "v2",
        False,
        sorted(path.name for path in tmp_path.glob("*.safetensors")),
    )
