"""The examples' whole models, at batch 1, beside onnxruntime. MiniLM goes from token ids to the last
hidden state, in float32 and dynamic int8. Its peer is the faster of Xenova's published ONNX file and the
same model after onnxruntime's transformer optimiser has fused it. ResNet-18 goes from a 224×224 float
image to logits, in float32 and static int8; onnxruntime's own tool quantises its copy."""

import logging
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnx import TensorProto
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model

from benchmarks import _resnet_peers
from benchmarks._convolution_peers import channels_first
from benchmarks.harness import Case, Contest, Contestant, close_to
from benchmarks.harness.onnx_peer import session
from examples import classify_image, sentence_search

MINILM_TOKENS = {"first": (16, 128), "second": (41, 230)}
MINILM_FILES = {"float32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
MADE_MODELS = tempfile.TemporaryDirectory()


def cases(settings):
    for precision in MINILM_FILES:
        for tokens in MINILM_TOKENS[settings.shapes]:
            yield Case(f"{precision} models", f"MiniLM, {tokens} tokens", partial(minilm, precision, tokens))
        if settings.shapes == "first":
            yield Case(f"{precision} models", "ResNet-18", partial(resnet, precision))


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


def resnet(precision):
    tensors, picture = (
        classify_image.load_tensors(),
        classify_image.read_picture(classify_image.SAMPLE_PICTURE),
    )
    images, model = classify_image.view(picture), classify_image.ResNet(tensors)
    inputs, path = {"x": channels_first(images)}, str(Path(MADE_MODELS.name, "resnet.onnx"))
    _resnet_peers.write_float_model(path, tensors, inputs["x"])
    exact = _resnet_peers.torch_logits(tensors, inputs["x"])

    def correlates(logits):
        correlation = np.corrcoef(logits, exact)[0, 1]
        assert correlation >= 0.98, f"the logits have a correlation of {correlation:.4f} with PyTorch's"

    if precision == "int8":
        views = classify_image.calibration_views(picture)
        model = classify_image.ResNet(tensors, classify_image.calibrate(model, views))
        _resnet_peers.quantise_model(path, channels_first(views))

    def onnxruntime():
        runner = session(path)
        return lambda: runner.run(None, inputs)[0]

    return Contest(
        [Contestant("lanewise", lambda: partial(model.logits, images))],
        [Contestant("onnxruntime", onnxruntime, obeys_isa=False)],
        correlates if precision == "int8" else close_to(exact, of_largest=1e-4),
    )
