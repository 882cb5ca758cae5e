"""Small transformers models with random weights, and dense references for packed ones."""

import copy

from optional import require

torch = require("torch")
transformers = require("transformers")

_DECODER = {
    "vocab_size": 96,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
}
_ENCODER = {name: value for name, value in _DECODER.items() if name != "num_key_value_heads"}
# The class and the configuration of each.
ARCHITECTURES = {
    "llama": ("LlamaForCausalLM", _DECODER | {"tie_word_embeddings": True, "attention_bias": True}),
    "untied": ("LlamaForCausalLM", _DECODER | {"tie_word_embeddings": False}),
    "gemma": ("GemmaForCausalLM", _DECODER | {"head_dim": 12}),  # its embedding is a subclass
    "mixtral": ("MixtralForCausalLM", _DECODER | {"num_local_experts": 2}),  # its loader merges the experts
    "neox": ("GPTNeoXForCausalLM", _ENCODER),
    "gpt2": (
        "GPT2LMHeadModel",
        {
            "vocab_size": 96,
            "n_embd": 48,
            "n_layer": 1,
            "n_head": 4,
            "n_positions": 16,
            "initializer_range": 0.2,
        },
    ),
    "t5": (
        "T5ForConditionalGeneration",
        {
            "vocab_size": 96,
            "d_model": 48,
            "d_kv": 12,
            "d_ff": 80,
            "num_layers": 1,
            "decoder_start_token_id": 0,
        },
    ),
    "bert": ("BertForMaskedLM", _ENCODER),  # its head's bias is tied too
}
TOKENS = torch.tensor([[5, 17, 95, 3, 42, 8]])


def tiny_model(name):
    class_name, settings = ARCHITECTURES[name]
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**settings, bos_token_id=1, eos_token_id=2))
    for key, parameter in model.named_parameters():
        if key.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.1)
    return model.eval()


def outputs(model, tokens=TOKENS):
    """The logits, or the hidden states of a model without a head."""
    extra = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model(tokens, **extra)[0].float()


def packed_layers(model):
    return {name: module for name, module in model.named_modules() if hasattr(module, "packed")}


def dense_twin(dense, packed_model):
    """A copy of the dense model with the real values of the packed one, multiplied by torch."""
    twin = copy.deepcopy(dense)
    for name, layer in packed_layers(packed_model).items():
        module, values = twin.get_submodule(name), torch.from_numpy(layer.packed.unpack())
        module.weight.data = values if type(module).__name__ == "Conv1D" else values.T.contiguous()
    return twin


def rounded_to_e4m3fn(weight):
    """The real values of an `[out, in]` weight after quantization per channel, by torch alone."""
    scale = weight.float().abs().amax(1, keepdim=True) / 448
    return (weight.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale
