"""The flag and settings that the benchmarks on real photos share."""

import argparse
from pathlib import Path

MODEL = ("model=timm/resnet18.a1_in1k", "weights=pretrained", "device=cpu")


def photos_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--photos",
        type=lambda text: Path(text).absolute(),
        required=True,
        help="a folder with eval/WORDNET_ID/*.jpg and calibration/*.jpg",
    )
    return parser
