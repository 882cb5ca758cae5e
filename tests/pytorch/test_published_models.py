"""Published models, compared by their logits."""

import copy
import io
import runpy
from pathlib import Path

import pytest

from fbgemm_py import _cli

from checkpoint_files import relative_error
from optional import require
from tiny_models import dense_twin, outputs, packed_layers

torch = require("torch")
transformers = require("transformers")
fbt = require("fbgemm_py.torch")

pytestmark = pytest.mark.models

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    "The lighthouse keeper climbed the stairs every evening to trim the wick and wind the clockwork. In "
    "winter the supply boat came only twice, so he kept a careful list of flour, oil and matches, and read "
    "the same few books again while the storms went by."
)


def tokens_of(name):
    return transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids


@pytest.mark.parametrize(
    ("name", "class_name"),
    [
        ("openai-community/gpt2", "AutoModelForCausalLM"),
        ("google-t5/t5-small", "AutoModelForSeq2SeqLM"),
        ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
    ],
)
def test_loading_packed_equals_packing_after_loading(name, class_name):
    model_class, tokens = getattr(transformers, class_name), tokens_of(name)
    dense = model_class.from_pretrained(name, dtype=torch.float32, use_kernels=False)
    model = fbt.from_pretrained(name, "float8_e4m3fn", model_class=model_class)
    found = outputs(model, tokens)
    assert torch.equal(found, outputs(fbt.pack_model(copy.deepcopy(dense), "float8_e4m3fn"), tokens))
    assert relative_error(found, outputs(dense_twin(dense, model), tokens)) < 1e-4
    assert relative_error(found, outputs(dense, tokens)) < 0.15


def test_an_encoder_is_not_given_a_random_language_model_head():
    with pytest.raises(ValueError, match=r"lacks tensors.*model_class"):
        fbt.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smollm") / "fp8"
    assert _cli.main(["quantize", SMOLLM, str(folder)]) == 0
    return folder


def test_smollm_in_fp8_is_close_to_float32_and_as_small_as_its_file(quantized):
    model, tokens = fbt.from_pretrained(quantized), tokens_of(quantized)
    dense = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32, use_kernels=False)
    found, expected = (outputs(each, tokens).log_softmax(-1) for each in (model, dense))
    assert 0 < (expected.exp() * (expected - found)).sum(-1).mean() < 0.03

    matrices = {id(layer.packed): layer.packed for layer in packed_layers(model).values()}
    held = sum(part.nbytes for part in [*matrices.values(), *model.parameters(), *model.buffers()])
    assert held < 1.15 * (quantized / "model.safetensors").stat().st_size


def test_the_chat_example_answers(quantized, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["chat.py", str(quantized)])
    monkeypatch.setattr("sys.stdin", io.StringIO("What is the capital of France? Answer in one word.\n"))
    runpy.run_path(Path(__file__).parents[2] / "examples" / "chat.py")
    assert "Paris" in capsys.readouterr().out
