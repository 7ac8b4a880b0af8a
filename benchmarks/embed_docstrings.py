"""Makes the input of `embeddings.py`: `python benchmarks/embed_docstrings.py FOLDER OUT.npz`.

The texts are the docstrings of the packages installed in FOLDER, and each package is a topic. This
needs onnxruntime, tokenizers 1 and huggingface_hub, and downloads all-MiniLM-L6-v2 (90 MB).
"""

import ast
import random
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"
PACKAGES = ("scipy", "pandas", "kafka", "sklearn", "pyspark", "numpy", "polars", "mypy")
TEXTS_EACH = 700
TOKENS = 32


def docstrings(package: Path) -> list[str]:
    """Distinct first paragraphs, of five words or more."""
    found = set()
    for path in sorted(package.rglob("*.py")):
        if "tests" not in path.parts:
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.FunctionDef | ast.ClassDef):
                    words = (ast.get_docstring(node) or "").split("\n\n")[0].split()
                    if len(words) >= 5:
                        found.add(" ".join(words))
    return random.Random(0).sample(sorted(found), min(TEXTS_EACH, len(found)))


def embed(texts: list[str]) -> np.ndarray:
    """The mean of each text's token vectors, at unit length."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.truncation = Truncation(max_length=TOKENS)
    tokenizer.padding = Padding()
    encoder = tokenizer.compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    vectors = np.empty((len(texts), 384), np.float32)
    by_length = np.argsort([len(text) for text in texts])  # so that a batch needs little padding
    for batch in np.array_split(by_length, len(texts) // 32):
        encoded = encoder.encode_batch([texts[index] for index in batch])
        ids = np.array([text.ids for text in encoded])
        mask = np.array([text.attention_mask for text in encoded])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        vectors[batch] = (session.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


if __name__ == "__main__":
    folder, out = sys.argv[1:]
    topics = {text: name for name in PACKAGES for text in docstrings(Path(folder, name))}
    np.savez(out, vectors=embed(list(topics)), topics=list(topics.values()))
