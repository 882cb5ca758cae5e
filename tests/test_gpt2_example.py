import runpy
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from optional import require

pytestmark = pytest.mark.models
TOKENS = [464, 3139, 286, 4881, 318, 6342, 11, 290, 262, 3139, 286, 4486, 318]


@pytest.fixture(scope="module")
def gpt2():
    for module in ("huggingface_hub", "safetensors", "threadpoolctl", "tokenizers"):
        require(module)
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gpt2.py")))


@pytest.fixture(scope="module")
def tensors(gpt2):
    return gpt2.load_file(gpt2.hf_hub_download(gpt2.MODEL, "model.safetensors"))


def test_float32_logits_match_numpy_with_and_without_the_cache(gpt2, tensors):
    expected = gpt2.Gpt2(tensors, gpt2.NumpyLayer).next_logits(TOKENS)
    packed = gpt2.Gpt2(tensors, partial(gpt2.PackedLayer, dtype="float32"))
    np.testing.assert_allclose(packed.next_logits(TOKENS), expected, rtol=1e-5)
    packed.next_logits(TOKENS[:-1])
    np.testing.assert_allclose(packed.next_logits(TOKENS[-1:], len(TOKENS) - 1), expected, rtol=1e-5)


def test_the_numpy_model_is_gpt2(gpt2, tensors):
    torch, transformers = require("torch"), require("transformers")
    with torch.no_grad():
        expected = transformers.GPT2LMHeadModel.from_pretrained(gpt2.MODEL)(torch.tensor([TOKENS])).logits[
            0, -1
        ]
    np.testing.assert_allclose(gpt2.Gpt2(tensors, gpt2.NumpyLayer).next_logits(TOKENS), expected, rtol=1e-5)


def test_fp8_weights_generate_sensible_text(gpt2, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["gpt2.py", "Monday, Tuesday, Wednesday, Thursday,", "--tokens", "3"])
    gpt2.main()
    text, report = capsys.readouterr().out.split("\n\n")
    assert text.startswith("Monday, Tuesday, Wednesday, Thursday, Friday")
    fp8_megabytes, float32_megabytes = (int(line.split()[-5]) for line in report.splitlines())
    assert float32_megabytes == 494
    assert 494 / 4 <= fp8_megabytes <= 1.03 * 494 / 4
