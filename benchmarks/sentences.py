"""The flag and settings that the benchmarks on real sentences share."""

import argparse
from pathlib import Path

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def with_text_flag(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    parser.add_argument(
        "--text",
        type=lambda text: Path(text).absolute(),
        required=True,
        help="a folder with eval.tsv (sentence, label) and calibration.tsv",
    )
    return parser


def data_of(text: Path) -> tuple[str, str]:
    return f"data.eval={text}/eval.tsv", f"data.calibration={text}/calibration.tsv"
