"""GPT-2 in NumPy, with packed_gemm for its linear layers.

pip install -e ".[examples]"
python examples/gpt2.py "The best way to learn a language is" --dtype float8_e4m3fn
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from threadpoolctl import threadpool_limits
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import fbgemm_py as fb

MODEL = "openai-community/gpt2"
LAYERS, HEADS, WIDTH, CONTEXT = 12, 12, 768, 1024
PROJECTIONS = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")


class PackedLayer:
    def __init__(self, weight: np.ndarray, bias: np.ndarray | None, **packing: Any) -> None:
        self.weight, self.bias = fb.pack(weight, **packing), bias

    def __call__(self, x: np.ndarray, gelu: bool = False) -> np.ndarray:
        return fb.packed_gemm(x, self.weight, bias=self.bias, activation="gelu_tanh" if gelu else None)


class NumpyLayer:
    def __init__(self, weight: np.ndarray, bias: np.ndarray | None) -> None:
        self.weight, self.bias = weight, bias

    def __call__(self, x: np.ndarray, gelu: bool = False) -> np.ndarray:
        y = x @ self.weight if self.bias is None else x @ self.weight + self.bias
        return y / 2 * (1 + np.tanh(0.7978845608 * (y + 0.044715 * y * y * y))) if gelu else y


class Gpt2:
    def __init__(
        self, tensors: dict[str, np.ndarray], make_layer: Callable[..., PackedLayer | NumpyLayer]
    ) -> None:
        self.tensors = tensors
        # GPT-2 stores its weights as (inputs, outputs), which is what pack takes. The head is the embedding.
        names = [f"h.{layer}.{name}" for layer in range(LAYERS) for name in PROJECTIONS]
        self.linear = {name: make_layer(tensors[f"{name}.weight"], tensors[f"{name}.bias"]) for name in names}
        # The part that all tokens share meets huge activations, so rounding it would swamp the logits.
        self.mean_token = tensors["wte.weight"].mean(axis=0)
        self.linear["head"] = make_layer((tensors["wte.weight"] - self.mean_token).T, None)
        self.keys, self.values = np.empty((2, LAYERS, HEADS, CONTEXT, WIDTH // HEADS), np.float32)

    def norm(self, name: str, x: np.ndarray) -> np.ndarray:
        x = x - x.mean(axis=-1, keepdims=True)
        x /= np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5)
        return x * self.tensors[f"{name}.weight"] + self.tensors[f"{name}.bias"]

    def attend(self, layer: int, qkv: np.ndarray, start: int) -> np.ndarray:
        end = start + len(qkv)
        query, key, value = qkv.reshape(len(qkv), 3, HEADS, -1).transpose(1, 2, 0, 3)
        self.keys[layer, :, start:end], self.values[layer, :, start:end] = key, value
        scores = query @ self.keys[layer, :, :end].transpose(0, 2, 1) / (WIDTH // HEADS) ** 0.5
        scores[:, np.arange(start, end)[:, None] < np.arange(end)] = -np.inf
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = weights / weights.sum(axis=-1, keepdims=True) @ self.values[layer, :, :end]
        return mixed.transpose(1, 0, 2).reshape(len(qkv), WIDTH)

    def next_logits(self, tokens: list[int], start: int = 0) -> np.ndarray:
        """Feeds `tokens` at position `start`; the cache holds what came before."""
        x = self.tensors["wte.weight"][tokens] + self.tensors["wpe.weight"][start : start + len(tokens)]
        for layer in range(LAYERS):
            to_qkv, from_heads, up, down = (self.linear[f"h.{layer}.{name}"] for name in PROJECTIONS)
            x = x + from_heads(self.attend(layer, to_qkv(self.norm(f"h.{layer}.ln_1", x)), start))
            x = x + down(up(self.norm(f"h.{layer}.ln_2", x), gelu=True))
        last = self.norm("ln_f", x[-1])
        return self.linear["head"](last) + last @ self.mean_token

    def generate(self, tokens: list[int], seed: int = 0) -> Iterator[int]:
        """Samples from the 40 likeliest tokens until the context is full."""
        random, start = np.random.default_rng(seed), 0
        while start + len(tokens) <= CONTEXT:
            logits = self.next_logits(tokens, start)
            likeliest = np.sort(np.argpartition(logits, -40)[-40:])
            start += len(tokens)
            tokens = [int(likeliest[np.argmax(logits[likeliest] / 0.8 + random.gumbel(size=40))])]
            yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description="Generate text with GPT-2, and time it beside plain NumPy.")
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--dtype", default="float8_e4m3fn", help="the weights' type (default: %(default)s)")
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate (default: %(default)s)")
    parser.add_argument("--threads", type=int, default=1, help="for both runs (default: %(default)s)")
    args = parser.parse_args()
    try:
        fb.pack([[0.0]], args.dtype)
        fb.set_num_threads(args.threads)
    except (TypeError, ValueError) as error:
        parser.error(str(error))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    prompt = tokenizer.encode(args.prompt).ids
    if not prompt or not 2 <= args.tokens <= CONTEXT - len(prompt):
        parser.error(f"give a prompt and at least 2 --tokens; together they must fit in {CONTEXT} tokens")

    tensors = load_file(hf_hub_download(MODEL, "model.safetensors"))
    models = {
        f"packed {args.dtype}": Gpt2(tensors, partial(PackedLayer, dtype=args.dtype)),
        "NumPy float32": Gpt2(tensors, NumpyLayer),
    }
    streams = [model.generate(prompt) for model in models.values()]
    seconds, text = np.zeros((len(models), args.tokens)), DecodeStream(skip_special_tokens=False)
    print(args.prompt, end="", flush=True)
    with threadpool_limits(args.threads, "blas"):
        for first in range(0, args.tokens, 16):  # in turns, so that a noisy machine slows both alike
            for run, stream in enumerate(streams):
                for index in range(first, min(first + 16, args.tokens)):
                    start = time.perf_counter()
                    token = next(stream)
                    seconds[run, index] = time.perf_counter() - start
                    if run == 0:
                        print(text.step(tokenizer, token) or "", end="", flush=True)

    print("\n")
    rates = 1 / np.median(seconds[:, 1:], axis=1)  # the first token's time is the prompt's
    for (name, model), rate in zip(models.items(), rates, strict=True):
        megabytes = sum(layer.weight.nbytes for layer in model.linear.values()) / 1e6
        print(
            f"{name:<26}{rate:6.1f} tokens/s ({rate / rates[-1]:.2f}x){megabytes:6.0f} MB of linear weights"
        )


if __name__ == "__main__":
    main()
