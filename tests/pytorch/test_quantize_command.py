"""`fbgemm-py quantize`, checked against torch's own rounding and the real compressed-tensors package."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import fbgemm_py as fb
from fbgemm_py import _cli, _quantize_command

from checkpoint_files import file_parts, read_file, relative_error, write_parts
from optional import require
from tiny_models import outputs, packed_layers, rounded_to_e4m3fn, tiny_model

torch = require("torch")
transformers = require("transformers")
fbt = require("fbgemm_py.torch")


@pytest.fixture
def source(tmp_path):
    tiny_model("llama").bfloat16().save_pretrained(tmp_path / "dense é")
    return tmp_path / "dense é"


@pytest.fixture
def dest(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out" / "fp8 模型"


def quantize(*arguments):
    return _cli.main(["quantize", *map(str, arguments)])


@pytest.fixture
def refusal(capsys, dest):
    """Run a command that must fail and leave nothing behind, and return its one line."""

    def run(source, *options):
        capsys.readouterr()
        assert quantize(source, dest, *options) == 1
        assert os.listdir(dest.parent) == []
        message = capsys.readouterr().err.rpartition("\r")[2]  # after the progress bar has wiped itself
        assert message.count("\n") == 1
        return message

    return run


def test_it_rounds_linear_layers_per_channel_and_copies_the_rest(source, dest, capsys):
    side_files = ["tokenizer.json", "merges.txt", "chat_template.jinja", "1_Pooling/config.json"]
    for name in [*side_files, "pytorch_model.bin", "pytorch_model.bin.index.json", "onnx/config.json"]:
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(name)
    assert quantize(source, dest) == 0
    written = {path.relative_to(dest).as_posix() for path in dest.rglob("*") if path.is_file()}
    assert written == {*side_files, "config.json", "generation_config.json", "model.safetensors"}
    assert [(dest / name).read_text() for name in side_files] == side_files

    before, after, errors = read_file(source / "model.safetensors"), read_file(dest / "model.safetensors"), {}
    for key, tensor in before.items():
        if key.endswith("_proj.weight"):
            values = after[key].astype(np.float32) * after[f"{key}_scale"]
            assert after[key].dtype == "float8_e4m3fn"
            np.testing.assert_array_equal(
                values, rounded_to_e4m3fn(torch.from_numpy(tensor.astype(np.float32)))
            )
            errors[key.removesuffix(".weight")] = relative_error(values, tensor)
        else:
            assert (after[key].dtype, after[key].tobytes()) == (tensor.dtype, tensor.tobytes())

    output, worst = capsys.readouterr(), max(errors, key=errors.get)
    share = sum(tensor.nbytes for tensor in after.values()) / sum(tensor.nbytes for tensor in before.values())
    assert "Quantizing" in output.err
    assert f"after ({share:.0%})" in output.out
    assert output.out.splitlines()[3].split() == [f"{errors[worst]:.2%}", worst]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", []),
        ("untied", ["--block", "tensor", "--skip", "*.k_proj", "--skip", "*.mlp"]),
        ("llama", ["--block", "32x20"]),
        ("llama", ["--block", "32x1"]),
        ("t5", []),
        ("bert", []),
        ("neox", []),
        ("mixtral", []),
    ],
)
def test_transformers_reads_the_result_through_compressed_tensors(name, options, tmp_path, dest):
    require("compressed_tensors")
    dense = tiny_model(name)
    dense.save_pretrained(tmp_path / "dense", max_shard_size="20KB")
    assert quantize(tmp_path / "dense", dest, *options) == 0
    ours = fbt.from_pretrained(dest, model_class=type(dense))
    theirs = type(dense).from_pretrained(dest, use_kernels=False)
    assert relative_error(outputs(ours), outputs(theirs)) < 1e-5
    assert 1e-3 < relative_error(outputs(ours), outputs(dense)) < 0.2
    assert ours.get_output_embeddings().packed.dtype == "float32"
    assert len(list(dest.glob("*.safetensors"))) == len(list((tmp_path / "dense").glob("*.safetensors"))) > 1


@pytest.mark.filterwarnings("ignore")
def test_transformers_reads_what_save_pretrained_writes(tmp_path):
    require("compressed_tensors")
    model = fbt.pack_model(tiny_model("llama"), "float8_e4m3fn", block=(32, 20), skip=["*.mlp", "*.k_proj"])
    fbt.pack_model(model, "float8_e4m3fn", skip=["*.k_proj"]).save_pretrained(tmp_path)
    assert (
        relative_error(outputs(type(model).from_pretrained(tmp_path, use_kernels=False)), outputs(model))
        < 1e-5
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", ["float8_e5m2", "float8_e4m3b11fnuz"])
def test_other_types_are_marked_so_that_transformers_cannot_misread_them(dtype, source, dest, capsys):
    require("compressed_tensors")
    assert quantize(source, dest, "--dtype", dtype, "--block", "32x20") == 0
    assert "Only fbgemm_py reads it" in capsys.readouterr().out
    assert torch.equal(
        outputs(fbt.from_pretrained(dest)), outputs(fbt.from_pretrained(source, dtype, block=(32, 20)))
    )
    with pytest.raises(ValueError, match="readable_only_by"):
        transformers.LlamaForCausalLM.from_pretrained(dest, use_kernels=False)


def test_layers_are_found_by_class_not_by_name(tmp_path, dest):
    model = tiny_model("bert")
    model.save_pretrained(tmp_path / "dense")
    assert quantize(tmp_path / "dense", dest, "--skip", "*.query") == 0
    found = {key for key, value in fb.load(dest).items() if isinstance(value, fb.PackedMatrix)}
    linears = {
        f"{name}.weight" for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)
    }
    left = {"cls.predictions.decoder.weight", "bert.encoder.layer.0.attention.self.query.weight"}
    assert found == linears - left
    ignored = json.loads((dest / "config.json").read_text())["quantization_config"]["ignore"]
    assert {f"{name}.weight" for name in ignored} == left
    assert len(packed_layers(fbt.from_pretrained(dest, model_class=type(model)))) > len(found)


def test_dest_is_never_overwritten(source, dest, capsys):
    dest.mkdir()
    assert quantize(source, dest) == quantize(source, source) == 1
    assert capsys.readouterr().err.count("exists already") == 2
    assert os.listdir(dest) == []


def test_a_quantized_model_is_refused(source, tmp_path, refusal):
    assert quantize(source, tmp_path / "once") == 0
    assert "already quantized" in refusal(tmp_path / "once")
    (tmp_path / "once" / "config.json").write_bytes((source / "config.json").read_bytes())
    assert "already quantized" in refusal(tmp_path / "once")


def test_a_model_without_linear_layers_is_refused(source, tmp_path, refusal):
    tiny_model("gpt2").save_pretrained(tmp_path / "gpt2")
    assert "no nn.Linear layer" in refusal(tmp_path / "gpt2")
    assert "no nn.Linear layer" in refusal(source, "--skip", "*")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--dtype", "bfloat16"], "--dtype is 'bfloat16'"),
        (["--block", "0x4"], "--block is '0x4'"),
        (["--block", "128"], "--block is '128'"),
        (["--skip", "down_proj"], "'down_proj' matches no module"),
    ],
)
def test_bad_options_are_named(options, message, source, refusal):
    assert message in refusal(source, *options)


def test_a_failure_halfway_leaves_nothing(source, refusal):
    tensors, key = read_file(source / "model.safetensors"), "model.layers.0.self_attn.v_proj.weight"
    write_parts(
        source / "model.safetensors", *file_parts(tensors | {key: np.full_like(tensors[key], np.inf)})
    )
    assert key in refusal(source)


def test_an_interrupt_leaves_nothing(source, dest, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(_quantize_command, "write_shard", interrupt)
    assert quantize(source, dest) == 130
    assert os.listdir(dest.parent) == []


def test_a_failed_download_is_one_line(refusal, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("404 Client Error.\n\nRepository Not Found")

    monkeypatch.setattr("huggingface_hub.snapshot_download", fail)
    assert "owner/model is not a local folder, and downloading it failed" in refusal("owner/model")


def test_without_torch_the_command_names_the_extra(source, dest):
    script = (
        "import sys, runpy; sys.modules['torch'] = None; runpy.run_module('fbgemm_py', run_name='__main__')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "quantize", source, dest], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "fbgemm_py[torch]" in done.stderr
