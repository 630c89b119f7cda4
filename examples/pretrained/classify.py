"""Classifies a photograph on the RTL, with a pretrained ResNet from Hugging Face.

    pip install -e '.[examples]'
    python examples/pretrained/classify.py [PHOTOGRAPH] [--model resnet50] [--on model]

It leaves the float ONNX model, the calibration samples and the input in --out, where
`systolab run` and `systolab sweep` can take them too.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import skimage.data
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from resnet_onnx import SIDE, resnet
from safetensors.numpy import load_file

import systolab

MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
CALIBRATION = ("astronaut", "coffee", "rocket", "camera", "brick", "grass", "coins", "retina")
LABELS = "microsoft/resnet-50"  # its configuration has ImageNet's class names


def prepared(picture: Image.Image) -> np.ndarray:
    """The middle square of the picture, normalised as in training, channels first."""
    square = ImageOps.fit(picture.convert("RGB"), (SIDE, SIDE), Image.Resampling.BICUBIC)
    pixels = (np.asarray(square) / 255 - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def bundled(name: str) -> Image.Image:
    return Image.fromarray(getattr(skimage.data, name)())


def best_three(logits: np.ndarray) -> str:
    config = json.loads(Path(hf_hub_download(LABELS, "config.json")).read_text())
    odds = np.exp(logits.ravel() - logits.max())
    return ", ".join(
        f"{config['id2label'][str(at)].split(',')[0]} {odds[at] / odds.sum():.0%}"
        for at in np.argsort(-odds)[:3]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photograph", nargs="?", type=Image.open, help="default: a cat")
    parser.add_argument("--model", choices=("resnet18", "resnet50"), default="resnet18")
    parser.add_argument("--on", choices=("verilator", "icarus", "model"), default="verilator")
    parser.add_argument("--out", type=Path, default=Path("build/pretrained"))
    options = parser.parse_args()

    options.out.mkdir(parents=True, exist_ok=True)
    network, calibration = options.out / f"{options.model}.onnx", options.out / "calibration.npy"
    weights = load_file(hf_hub_download(f"timm/{options.model}.a1_in1k", "model.safetensors"))
    onnx.save(resnet(weights), network)
    np.save(calibration, [prepared(bundled(name)) for name in CALIBRATION])
    image = prepared(ImageOps.exif_transpose(options.photograph or bundled("chelsea")))
    np.save(options.out / "input.npy", image)

    model = systolab.load(network, calibrate=calibration)
    print("In float:", best_three(model.float_outputs({"image": image})[0]), flush=True)
    result = systolab.run(model, inputs=image, on=options.on)
    print(f"On {options.on}:", best_three(result.outputs[0]))
    print(f"{result.compared.values:,} values compared, {result.compared.mismatches} differ")
    print(f"{result.cycles.model:,} cycles in the model")
    if result.cycles.rtl is not None:
        print(f"{result.cycles.rtl:,} cycles on the RTL")
    print(*result.failures, result.status.upper(), sep="\n")
    return int(result.status != "pass")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except systolab.SystolabError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
