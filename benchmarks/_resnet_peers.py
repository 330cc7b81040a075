"""The example's ResNet-18 in PyTorch, as the reference, and as ONNX files. Images are channels-first."""

import logging
from pathlib import Path

import torch
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static
from torch.nn import functional

from benchmarks.harness.onnx_peer import node, serialised_model
from examples.classify_image import BLOCKS, folded_layers


def torch_logits(tensors, images):
    """With the batch norms as they were published, not folded."""
    tensors = {name: torch.from_numpy(values) for name, values in tensors.items()}

    def conv(x, name, norm, stride=1):
        weights = tensors[f"{name}.weight"]
        statistics = (tensors[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        sums = functional.conv2d(x, weights, None, stride, weights.shape[-1] // 2)
        return functional.batch_norm(sums, *statistics)

    x = functional.max_pool2d(conv(torch.from_numpy(images), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in BLOCKS:
        stride = 1 + (f"{block}.downsample.0.weight" in tensors)
        shortcut = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x
        x = conv(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        x = (conv(x, f"{block}.conv2", f"{block}.bn2") + shortcut).relu()
    return functional.linear(x.mean((2, 3)), tensors["fc.weight"], tensors["fc.bias"]).numpy()


def write_float_model(path, tensors, images):
    nodes, constants = [], {name: tensors[name] for name in ("fc.weight", "fc.bias")}
    for name, weights, bias in folded_layers(tensors):
        constants |= {f"{name}.weight": weights, f"{name}.bias": bias}

    def add(operator, inputs, **attributes):
        nodes.append(node(operator, inputs, f"step{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def conv(x, name, stride=1):
        padding = constants[f"{name}.weight"].shape[-1] // 2
        return add("Conv", f"{x} {name}.weight {name}.bias", strides=[stride] * 2, pads=[padding] * 4)

    x = add("MaxPool", add("Relu", conv("x", "conv1", 2)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in BLOCKS:
        stride = 1 + (f"{block}.downsample.0.weight" in constants)
        shortcut = conv(x, f"{block}.downsample.0", 2) if stride == 2 else x
        x = conv(add("Relu", conv(x, f"{block}.conv1", stride)), f"{block}.conv2")
        x = add("Relu", add("Add", f"{x} {shortcut}"))
    features = add("Flatten", add("GlobalAveragePool", x))
    nodes.append(node("Gemm", f"{features} fc.weight fc.bias", transB=1))
    Path(path).write_bytes(serialised_model(nodes, {"x": images}, constants))


class _Views(CalibrationDataReader):
    def __init__(self, images):
        self.inputs = ({"x": image[None]} for image in images)

    def get_next(self):
        return next(self.inputs, None)


def quantise_model(path, calibration_images):
    logging.disable(logging.WARNING)  # it advises a step that this graph does not need
    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8}
    quantize_static(path, path, _Views(calibration_images), QuantFormat.QDQ, per_channel=True, **types)
