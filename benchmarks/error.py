"""What each storage type and block costs GPT-2 in accuracy. Prints a Markdown table.

python -m benchmarks.error
"""

import itertools
from functools import partial

import numpy as np

from examples import gpt2

TOKENS = 256
CHOICES = [
    ("float16", None),
    ("bfloat16", None),
    *(("float8_e4m3fn", block) for block in ("tensor", "channel", (128, 128), (32, 1))),
    *((f"float8_{name}", "channel") for name in ("e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz")),
]


def log_probabilities(model: gpt2.Gpt2, tokens: list[int]) -> np.ndarray:
    logits = np.array([model.next_logits([token], at) for at, token in enumerate(tokens)], np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def main() -> None:
    tensors = gpt2.load_file(gpt2.hf_hub_download(gpt2.MODEL, "model.safetensors"))
    exact = gpt2.Gpt2(tensors, partial(gpt2.PackedLayer, dtype="float32"))
    tokens = list(itertools.islice(exact.generate([464]), TOKENS))
    expected = log_probabilities(exact, tokens)

    def divergence(model: gpt2.Gpt2) -> float:
        return (np.exp(expected) * (expected - log_probabilities(model, tokens))).sum(axis=1).mean()

    print("| Type | Block | Bytes per weight | Weight error | KL divergence | With the head packed too |")
    print("|---" * 6 + "|")
    for dtype, block in CHOICES:
        model = gpt2.Gpt2(tensors, partial(gpt2.PackedLayer, dtype=dtype, block=block))
        pairs = [(layer.weight, exact.linear[name].weight.unpack()) for name, layer in model.linear.items()]
        error = np.mean([np.linalg.norm(w.unpack() - b) / np.linalg.norm(b) for w, b in pairs])
        size = sum(w.nbytes for w, _ in pairs) / sum(b.size for _, b in pairs)
        with_head = divergence(model)
        model.linear["head"] = exact.linear["head"]
        cells = [
            dtype,
            block or "",
            f"{size:.3f}",
            f"{error:.2%}",
            f"{divergence(model):.2g}",
            f"{with_head:.2g}",
        ]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
