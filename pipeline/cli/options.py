"""Flags that several commands share."""

import argparse

from pipeline.settings import TrackingSettings
from pipeline.tracking.location import locate
from pipeline.tracking.store import Store, open_store


def command_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(prog=f"python -m pipeline {name}", description=description, allow_abbrev=False)


def add_store_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tracking-uri", metavar="URI", help="default: MLFLOW_TRACKING_URI, else ./mlflow.db")
    parser.add_argument(
        "--experiment", metavar="NAME", default=TrackingSettings.experiment, help="default: %(default)s"
    )


def existing_store(args: argparse.Namespace) -> Store:
    return open_store(locate(args.tracking_uri), args.experiment, create=False)
