"""Flags that several commands share."""

import argparse
import json
import math
from functools import partial
from typing import Any

from pipeline.core.printable import printable
from pipeline.core.redaction import redact
from pipeline.core.settings.sections import TrackingSettings
from pipeline.driver.cli.display import Display, warn
from pipeline.driver.tracking.location import locate
from pipeline.driver.tracking.reading import LATEST, Reader
from pipeline.driver.tracking.store import Store, open_store


def command_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """Return a parser for one command, which takes no abbreviated flags."""
    return discreet(argparse.ArgumentParser(f"python -m pipeline {name}", description=description, allow_abbrev=False))


def discreet(parser: Any) -> argparse.ArgumentParser:
    """Return the parser, changed so that its errors hide the credentials in the arguments that they repeat."""
    original_error = parser.error
    parser.error = lambda message: original_error(printable(redact(message)))
    return parser


def add_uri_flag(parser: argparse.ArgumentParser) -> None:
    """Add `--tracking-uri`."""
    parser.add_argument("--tracking-uri", metavar="URI", help="default: MLFLOW_TRACKING_URI, else ./mlflow.db")


def add_store_flags(parser: argparse.ArgumentParser) -> None:
    """Add `--tracking-uri` and `--experiment`."""
    add_uri_flag(parser)
    parser.add_argument(
        "--experiment", metavar="NAME", default=TrackingSettings.experiment, help="default: %(default)s"
    )


def existing_store(args: argparse.Namespace) -> Store:
    """Return the store that the flags name, without creating anything."""
    return open_store(locate(args.tracking_uri), args.experiment, create=False)


def add_reading_flags(parser: argparse.ArgumentParser, *, sweep: bool = True) -> None:
    """Add the store's flags, `--json` and, unless told otherwise, `--sweep`."""
    add_store_flags(parser)
    if sweep:
        parser.add_argument(
            "--sweep",
            metavar="ID",
            type=lambda text: text.split(","),
            action="extend",
            help="a sweep's id, several with commas, previous or all; default: the latest",
        )
    parser.add_argument("--json", action="store_true", help="print JSON")


def reader_for(args: argparse.Namespace) -> Reader:
    """Return a reader of the store that the flags name, which warns of runs that it must leave out."""
    return Reader(existing_store(args), warn, partial(Display().track, "reading runs"))


def sweeps_of(args: argparse.Namespace, reader: Reader) -> list[str]:
    """Return the ids of the sweeps that `--sweep` names, or that of the latest sweep if it was not given."""
    return [reader.sweep_id(name) for name in args.sweep or [LATEST]]


def not_negative(text: str) -> float:
    """Return the text as a finite number of 0 or more, or raise the error that argparse expects of a type."""
    try:
        value = float(text)
        if 0 <= value < math.inf:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is not a number of 0 or more. Give one without its unit.")


def print_json(value: Any) -> None:
    """Print the value as indented JSON on standard output."""
    print(json.dumps(value, indent=2))
