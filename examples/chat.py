"""Chat with a language model in fp8: python examples/chat.py [hub name or folder]."""

import sys

from transformers import AutoTokenizer, TextStreamer

from fbgemm_py.torch import from_pretrained

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
model = from_pretrained(name, "float8_e4m3fn")
tokenizer = AutoTokenizer.from_pretrained(name)
streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)

messages = []
print("> ", end="", flush=True)
for line in sys.stdin:
    messages.append({"role": "user", "content": line.strip()})
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    answer = model.generate(**prompt, max_new_tokens=256, streamer=streamer)[
        0, prompt["input_ids"].shape[1] :
    ]
    messages.append({"role": "assistant", "content": tokenizer.decode(answer, skip_special_tokens=True)})
    print("> ", end="", flush=True)
