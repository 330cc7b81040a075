"""Classify a picture with ResNet-18 in float32 and in static int8, on NumPy and Lanewise alone.

    pip install huggingface_hub matplotlib pillow safetensors
    python examples/classify_image.py [picture.jpg]

The default picture is Matplotlib's portrait of Grace Hopper.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from matplotlib.cbook import get_sample_data
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import lanewise as lw

MODEL = "timm/resnet18.a1_in1k"
MODEL_WITH_CLASS_NAMES = "microsoft/resnet-50"
SAMPLE_PICTURE = get_sample_data("grace_hopper.jpg", asfileobj=False)
SIDE, KEPT_SHARE, BATCH_NORM_EPS = 224, 0.95, 1e-5
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
BLOCKS = [f"layer{stage}.{block}" for stage in (1, 2, 3, 4) for block in (0, 1)]
LEAST_CORRELATION = 0.98


def load_tensors():
    return load_file(hf_hub_download(MODEL, "model.safetensors"))


def folded_layers(tensors):
    """Each convolution's weights, in PyTorch's order, and bias, with its batch norm folded in."""
    for key, weights in tensors.items():
        if weights.ndim == 4:
            name = key.removesuffix(".weight")
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            gain = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + BATCH_NORM_EPS)
            bias = tensors[f"{norm}.bias"] - tensors[f"{norm}.running_mean"] * gain
            yield name, weights * gain[:, None, None, None], bias


class ResNet:
    """With `steps`, from `calibrate`, activations are uint8, and weights int8 by output channel."""

    def __init__(self, tensors, steps=None):
        def stored(weights):
            return lw.quantize(weights, axis=-1) if steps else weights

        self.steps, self.layers = steps or {}, {}
        for name, weights, bias in folded_layers(tensors):
            # The bias stays a float: in units of a near-dead channel's tiny scale it would not fit an int32.
            self.layers[name] = lw.pack_filter(stored(weights.transpose(2, 3, 1, 0))), bias
        self.classifier = lw.pack(stored(tensors["fc.weight"].T))
        self.classifier_bias = tensors["fc.bias"]

    def logits(self, images, watch=lambda name, activations: activations):
        def conv(name, x, stride=1, residual=None, activation="relu"):
            weights, bias = self.layers[name]
            placing = {"stride": stride, "padding": weights.shape[0] // 2}
            fused = {"bias": bias, "residual": residual, "activation": activation}
            return watch(name, lw.conv(x, weights, **placing, **fused, requantize=self.steps.get(name)))

        x = watch("images", images)
        if step := self.steps.get("images"):
            x = lw.quantize(x, np.uint8, scale=step.scale, zero_point=step.zero_point)
        x = lw.max_pool(conv("conv1", x, stride=2), 3, stride=2, padding=1)
        for block in BLOCKS:
            shortcut, stride = x, 1
            if f"{block}.downsample.0" in self.layers:
                shortcut, stride = conv(f"{block}.downsample.0", x, stride=2, activation=None), 2
            x = conv(f"{block}.conv2", conv(f"{block}.conv1", x, stride), residual=shortcut)
        x = watch("features", lw.avg_pool(x, x.shape[1:3], requantize=self.steps.get("features")))
        return lw.matmul(x.reshape(x.shape[0], -1), self.classifier, bias=self.classifier_bias)


def calibrate(float_model, images):
    """For each activation, the uint8 steps that span what these images give."""
    steps = {}

    def watch(name, activations):
        spanning = lw.quantize(activations, np.uint8)
        steps[name] = lw.Requantize(np.uint8, spanning.scale, spanning.zero_point)
        return activations

    float_model.logits(images, watch)
    return steps


def read_picture(path):
    with Image.open(path) as picture:
        picture = ImageOps.exif_transpose(picture)
        if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))


def view(picture, kept_share=KEPT_SHARE, place=(0.5, 0.5)):
    """A square of the picture as the model takes it, in a batch of one."""
    side = kept_share * min(picture.size)
    left, top = (np.array(picture.size) - side) * place
    square = picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC, (left, top, left + side, top + side))
    return (np.asarray(square.convert("RGB"), np.float32)[None] / 255 - MEAN) / DEVIATION


def calibration_views(picture):
    """Mirrored corners, so not the view that is classified. A product would take a sample of its data."""
    corners = [(0, 0), (0, 1), (1, 0), (1, 1)]
    return np.concatenate([view(ImageOps.mirror(picture), 0.85, corner) for corner in corners])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("picture", nargs="?", default=SAMPLE_PICTURE)
    try:
        picture = read_picture(parser.parse_args().picture)
    except (OSError, Image.DecompressionBombError) as error:
        parser.error(f"cannot read the picture: {error}")

    tensors = load_tensors()
    float_model = ResNet(tensors)
    int8_model = ResNet(tensors, calibrate(float_model, calibration_views(picture)))
    logits = np.concatenate([model.logits(view(picture)) for model in (float_model, int8_model)])

    names = json.loads(Path(hf_hub_download(MODEL_WITH_CLASS_NAMES, "config.json")).read_bytes())["id2label"]
    float_chances, int8_chances = lw.softmax(logits)
    print("float32    int8")
    for index in np.argsort(-float_chances)[:5]:
        print(f"{float_chances[index]:7.1%} {int8_chances[index]:7.1%}  {names[str(index)]}")
    correlation = np.corrcoef(logits)[0, 1]
    print(f"\nOn {lw.info().isa}, the int8 and float32 logits have a correlation of {correlation:.4f}.")
    if not correlation >= LEAST_CORRELATION:
        sys.exit(f"that is under {LEAST_CORRELATION}")


if __name__ == "__main__":
    main()
