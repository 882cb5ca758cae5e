"""A module and a state dict that release 0.1 stored. Both must open in every later release."""

from pathlib import Path

import pytest

from optional import require

torch = require("torch")
fbt = require("fbgemm_py.torch")

STORED = Path(__file__).parents[1] / "data" / "modules_v1.pt"


@pytest.fixture
def stored():
    """An embedding, a blocked fp8 layer and a tied head; their state dict; and an input with its output."""
    return torch.load(STORED, weights_only=False)


def test_a_pickled_model_gives_its_stored_output_and_stays_tied(stored):
    model = stored["model"]
    torch.testing.assert_close(model(stored["input"]), stored["output"])
    assert model[0].packed is model[2].packed
    assert (model[1].packed.dtype.name, model[1].packed.block) == ("float8_e4m3fn", (4, 2))


def test_a_state_dict_loads_into_a_new_layer(stored):
    layer = fbt.PackedLinear.from_linear(torch.nn.Linear(8, 8), "float8_e4m3fn", block=(4, 2))
    layer.load_state_dict(stored["state_dict"])
    model = stored["model"]
    model[1] = layer
    torch.testing.assert_close(model(stored["input"]), stored["output"])
