"""`pack_model` on what a drop-in layer meets in torch and transformers."""

import copy
import pickle

import pytest

from checkpoint_files import relative_error
from optional import require
from tiny_models import TOKENS, dense_twin, outputs, packed_layers, rounded_to_e4m3fn, tiny_model

torch = require("torch")
fbt = require("fbgemm_py.torch")
nn = torch.nn

E4M3 = "float8_e4m3fn"
MODELS = ["llama", "untied", "gemma", "gpt2", "t5", "bert"]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def no_unpacking(monkeypatch):
    monkeypatch.setattr(fbt._ops, "unpack", lambda *_: pytest.fail("a weight was unpacked"))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("head", [False, True])
def test_models_compute_with_their_packed_values(name, head, no_unpacking):
    dense, model = tiny_model(name), tiny_model(name)
    assert fbt.pack_model(model, E4M3, block=(32, 5), head=head) is model
    assert not [layer for layer in model.modules() if type(layer).__name__ in ("Linear", "Conv1D")]
    assert model.get_output_embeddings().packed.dtype == (E4M3 if head else "float32")
    assert relative_error(outputs(model), outputs(dense_twin(dense, model))) < 1e-5
    assert relative_error(outputs(model), outputs(dense)) < 0.2


def test_conv1d_is_scaled_per_output():
    dense, model = tiny_model("gpt2"), fbt.pack_model(tiny_model("gpt2"), E4M3)
    for name in ("transformer.h.0.attn.c_proj", "transformer.h.0.mlp.c_fc"):
        assert torch.equal(
            model.get_submodule(name).weight, rounded_to_e4m3fn(dense.get_submodule(name).weight.T)
        )


@pytest.mark.parametrize("name", ["llama", "gemma", "gpt2", "t5", "bert"])
def test_a_tied_embedding_is_held_once_through_all_that_copies_it(name):
    model = fbt.pack_model(tiny_model(name), E4M3, head=True)
    expected = outputs(model)
    model.tie_weights()
    reloaded = tiny_model(name)
    for parameter in reloaded.parameters():
        parameter.data.zero_()
    fbt.pack_model(reloaded, E4M3, head=True)
    reloaded.load_state_dict(model.state_dict())
    for other in (model, reloaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other.get_input_embeddings().packed is other.get_output_embeddings().packed
        assert other.get_input_embeddings().weight is other.get_output_embeddings().weight
        assert (96, 48) not in [parameter.shape for parameter in other.parameters()]
        assert torch.equal(outputs(other), expected)


def test_tie_weights_packs_a_head_from_an_embedding_that_stayed_dense():
    model = fbt.pack_model(tiny_model("llama"), skip=["*.embed_tokens"])
    model.model.embed_tokens.weight.data.mul_(2)
    model.tie_weights()
    assert torch.equal(model.lm_head.weight, model.model.embed_tokens.weight)


@pytest.mark.parametrize("token", [-1, 96])
def test_a_token_outside_the_vocabulary_raises(token):
    with pytest.raises(IndexError, match="0 to 95"):
        fbt.pack_model(tiny_model("llama"))(torch.tensor([[token]]))


@pytest.mark.parametrize("name", ["llama", "gpt2", "t5"])
def test_generate_gives_the_logits_of_the_dense_twin(name):
    model = fbt.pack_model(tiny_model(name), E4M3)
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True, "pad_token_id": 0}
    found, expected = (
        each.generate(TOKENS, **options) for each in (model, dense_twin(tiny_model(name), model))
    )
    assert relative_error(torch.cat(found.logits), torch.cat(expected.logits)) < 1e-5


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_bfloat16_activations(name, no_unpacking):
    model = fbt.pack_model(tiny_model(name), E4M3)
    expected, matrices = outputs(model), [layer.packed for layer in packed_layers(model).values()]
    model.to(torch.bfloat16)
    assert model.dtype == model.get_input_embeddings()(TOKENS).dtype == torch.bfloat16
    assert all(
        layer.packed is matrix for layer, matrix in zip(packed_layers(model).values(), matrices, strict=True)
    )
    assert relative_error(outputs(model), expected) < 0.05


def test_gradients_pass_through_a_whole_model():
    model = fbt.pack_model(tiny_model("llama"), E4M3)
    x = torch.randn(1, 3, 48, requires_grad=True)
    found, expected = (
        torch.autograd.grad(each(inputs_embeds=x).logits.square().sum(), x)[0]
        for each in (model, dense_twin(tiny_model("llama"), model))
    )
    assert relative_error(found, expected) < 1e-5


@pytest.mark.parametrize("name", ["gemma", "t5"])
def test_whole_models_compile(name, no_unpacking):
    torch.compiler.reset()
    model = fbt.pack_model(tiny_model(name), E4M3)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert relative_error(outputs(compiled), outputs(model)) < 1e-5


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_default_compiler_backend():
    torch.compiler.reset()
    model, x = fbt.pack_model(nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 4)), E4M3), torch.randn(3, 8)
    with torch.no_grad():
        assert torch.equal(torch.compile(model, fullgraph=True)(x), model(x))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("is_old_torch", [False, True])
def test_multihead_attention_multiplies_by_its_packed_projection(
    mode, is_old_torch, no_unpacking, monkeypatch
):
    if is_old_torch:
        monkeypatch.delattr(torch.overrides, "redispatch_function", raising=False)
    dense, x = nn.MultiheadAttention(16, 2, batch_first=True).eval(), torch.randn(2, 5, 16)
    model = fbt.pack_model(copy.deepcopy(dense), E4M3)
    twin = dense_twin(dense, model)
    assert isinstance(model.out_proj, fbt.PackedLinear)
    with mode():
        torch.testing.assert_close(model(x, x, x), twin(x, x, x))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("skip", [(), ["layers.0"]])
def test_the_transformer_encoder_leaves_its_fused_path(skip, no_unpacking):
    dense = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2).eval()
    model = fbt.pack_model(copy.deepcopy(dense), E4M3, skip=skip)
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        found, expected = (
            each(x, src_key_padding_mask=padding) for each in (model, dense_twin(dense, model))
        )
    torch.testing.assert_close(found[~padding], expected[~padding])


def test_a_layer_put_in_by_hand_also_stops_the_fused_path(no_unpacking):
    dense, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(2, 5, 16)
    model = copy.deepcopy(dense)
    model.linear1 = fbt.PackedLinear.from_linear(dense.linear1, E4M3)
    with torch.no_grad():
        torch.testing.assert_close(model(x), dense_twin(dense, model)(x))


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Renamed(nn.Linear):
    pass


def test_layers_that_compute_something_else_are_left_and_named():
    normed = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
    model, x = nn.Sequential(Doubling(4, 4), Renamed(4, 4), normed, Doubling(4, 4)), torch.randn(4)
    expected = model(x)
    with pytest.warns(UserWarning, match=r"left dense.*: 0, 2$") as caught:
        fbt.pack_model(model, skip=["3"])
    assert caught[0].filename == __file__
    assert list(packed_layers(model)) == ["1"]
    torch.testing.assert_close(model(x), expected)


@pytest.mark.parametrize("skip", ["*.mlp", ["*.mlp.*"], iter(["*.up_proj", "*.down_proj", "*gate*"])])
def test_skip_takes_globs_of_layers_or_their_parents(skip):
    model = fbt.pack_model(tiny_model("llama"), E4M3, skip=skip)
    dense = [name.rpartition(".")[2] for name, module in model.named_modules() if type(module) is nn.Linear]
    assert dense == ["gate_proj", "up_proj", "down_proj"]


def test_shared_layers_hooks_and_modes_survive():
    layer, calls = nn.Linear(4, 4).eval(), []
    hook = layer.register_forward_hook(lambda module, *_: calls.append(module))
    model = fbt.pack_model(nn.Sequential(layer, layer), "bfloat16")
    model(torch.ones(4))
    hook.remove()
    model(torch.ones(4))
    assert calls == [model[0], model[0]]
    assert not model[1].training
    assert model[1].packed.dtype == "bfloat16"


def test_packing_again_changes_only_dense_layers():
    model = fbt.pack_model(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), E4M3, skip=["1"])
    assert [layer.packed.dtype for layer in fbt.pack_model(model, "float16")] == [E4M3, "float16"]


def test_a_lone_layer_is_returned_packed():
    assert fbt.pack_model(nn.Linear(4, 2), E4M3).packed.shape == (4, 2)


def test_a_failure_names_the_layer_and_changes_nothing():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match=r"^1: .*(NaN|nan)"):
        fbt.pack_model(model, E4M3)
    assert not packed_layers(model)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dtype": "int8"}, TypeError, "dtype"),
        ({"block": "channel"}, ValueError, "block"),
        ({"skip": [1]}, TypeError, "skip"),
        ({"skip": None}, TypeError, "skip"),
        ({"model": "gpt2"}, TypeError, "model is of type str"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        fbt.pack_model(**{"model": nn.ReLU()} | options)
