"""The examples' whole models, at batch 1, beside onnxruntime. MiniLM goes from token ids to the last
hidden state, in float32 and dynamic int8. Its peer is the faster of Xenova's published ONNX file and the
same model after onnxruntime's transformer optimiser has fused it."""

import logging
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnx import TensorProto
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model

from benchmarks.harness import Case, Contest, Contestant, close_to
from benchmarks.harness.onnx_peer import session
from examples import sentence_search

MINILM_TOKENS = {"first": (16, 128), "second": (41, 230)}
MINILM_FILES = {"float32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
MADE_MODELS = tempfile.TemporaryDirectory()


def cases(settings):
    for precision in MINILM_FILES:
        for tokens in MINILM_TOKENS[settings.shapes]:
            yield Case(f"{precision} models", f"MiniLM, {tokens} tokens", partial(minilm, precision, tokens))


@cache
def minilm_encoder(precision):
    return sentence_search.Encoder(int8=precision == "int8")


@cache
def published_minilm(precision):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", MINILM_FILES[precision])


@cache
def fused_minilm(precision):
    path = str(Path(MADE_MODELS.name, f"minilm_{precision}.onnx"))
    if precision == "float32":
        sizes = {"num_heads": sentence_search.HEADS, "hidden_size": sentence_search.WIDTH}
        optimize_model(published_minilm(precision), opt_level=0, **sizes).save_model_to_file(path)
    else:
        logging.disable(logging.WARNING)  # it advises a step that the optimiser has already taken
        options = {"DefaultTensorType": TensorProto.FLOAT}
        quantize_dynamic(fused_minilm("float32"), path, per_channel=True, extra_options=options)
    return path


def minilm(precision, tokens):
    encoder = minilm_encoder(precision)
    text = encoder.tokenizer.encode(" ".join(sentence_search.SENTENCES * 2)).ids
    ids = np.array([[*text[: tokens - 1], text[-1]]])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    def onnxruntime(model, precision):
        runner = session(model(precision))
        return lambda: runner.run(None, inputs)[0][0]

    exact = onnxruntime(published_minilm, "float32")()

    def cosine_over(least):
        def check(states):
            a, b = states.mean(axis=0), exact.mean(axis=0)
            cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
            assert cosine >= least, f"the embedding has cosine {cosine:.4f} to the float model's"

        return check

    # onnxruntime's int8 has one scale for all tokens, so it is held to less than we are.
    peer_check = cosine_over(0.95) if precision == "int8" else None
    return Contest(
        [Contestant("lanewise", lambda: partial(encoder.hidden_states, ids))],
        [
            Contestant(name, partial(onnxruntime, model, precision), check=peer_check, obeys_isa=False)
            for name, model in [("onnxruntime", published_minilm), ("onnxruntime fused", fused_minilm)]
        ],
        cosine_over(0.99) if precision == "int8" else close_to(exact, of_largest=1e-4),
    )
