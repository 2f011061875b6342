"""The file of `--config`: a user's own keys in YAML, which the command line can override."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from omegaconf import OmegaConf

from pipeline.core.errors import UserError
from pipeline.core.settings import flatten
from pipeline.core.text_files import read_text
from pipeline.driver.config.presets import SECTIONS, override_for
from pipeline.driver.config.source import parsed_yaml


def add_config_flag(parser: argparse.ArgumentParser) -> None:
    """Add `--config`."""
    parser.add_argument("--config", metavar="FILE", type=Path, help="a YAML file of keys; the command line wins")


def with_keys_of(args: argparse.Namespace) -> list[str]:
    """Return the command line's overrides, after those of the `--config` file that they do not replace."""
    if args.config is None:
        return list(args.overrides)
    file = args.config.expanduser()
    if not file.is_file():
        raise UserError(f"--config {file} is not a file. Give a YAML file with lines such as `batch_size: 8`.")
    tree = OmegaConf.to_container(parsed_yaml(read_text(file), file))
    assert isinstance(tree, dict)
    words = []
    for key, value in flatten({str(name): value for name, value in tree.items()}).items():
        _check_it_is_a_key(key, file, args)
        is_empty_section = key in SECTIONS and value in (None, {})
        if not is_empty_section and key not in _keys_in(args.overrides):
            words.append(override_for(key, value, keeps_texts=True))
    return [*words, *args.overrides]


def _keys_in(overrides: Sequence[str]) -> set[str]:
    return {word.partition("=")[0].lstrip("+~") for word in overrides}


def _check_it_is_a_key(key: str, file: Path, args: argparse.Namespace) -> None:
    """Raise UserError for what people may well put into such a file, but which is not a key."""
    if key in ("defaults", "cells"):
        raise UserError(f"{file} has `{key}`, which only a preset can have. Use --config-dir and preset=NAME for it.")
    name = key.strip("-").replace("-", "_")
    if name in vars(args):
        raise UserError(f"{file} has `{key}`, which is a flag. Give --{name.replace('_', '-')} on the command line.")
