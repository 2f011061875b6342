"""Hydra's own flags, and those of them that only show something."""

import argparse
from contextlib import nullcontext, redirect_stdout
from io import StringIO
from typing import Any
from unittest.mock import patch

from hydra._internal.utils import get_args_parser

from pipeline.config.grid import Composer, hydra_errors
from pipeline.errors import UserError
from pipeline.redaction import redact


def hydra_parser() -> argparse.ArgumentParser:
    """Hydra's own argument parser, under this tool's name."""
    # Python 3.14 checks each help text as it is added, and one of Hydra's is not a string.
    checks_help = hasattr(argparse.ArgumentParser, "_check_help")
    with patch.object(argparse.ArgumentParser, "_check_help") if checks_help else nullcontext():
        parser = get_args_parser()
    parser.prog = "python -m pipeline"
    for action in parser._actions:
        if not isinstance(action.help, str):
            action.help = "Install or uninstall shell completion"
    return parser


def refuse_unsupported(args: argparse.Namespace) -> None:
    """Raise UserError for a flag of Hydra's that would be ignored or would break the config."""
    if args.config_path:
        raise UserError("--config-path would replace the built-in config. Use --config-dir, which adds to it.")
    if args.experimental_rerun:
        raise UserError("--experimental-rerun is not supported. Give the settings again, with resume=true.")
    if args.shell_completion:
        raise UserError("Shell completion is not supported. --help lists the keys.")
    if args.run and args.multirun:
        raise UserError("--run and --multirun exclude each other. Give one.")
    if (args.resolve or args.package) and not (args.cfg or args.help):
        raise UserError("--resolve and --package go with --cfg. Add --cfg job.")


def show(args: argparse.Namespace, parser: argparse.ArgumentParser, composer: Composer) -> bool:
    """Answer a flag that runs nothing; False if there is none."""
    if not (args.help or args.hydra_help or args.cfg or args.info):
        return False
    hydra: Any = composer.hydra
    name = composer.config_name
    with hydra_errors(), redirect_stdout(StringIO()) as text:
        args.overrides = composer.first_cell(args.overrides)
        if args.help:
            hydra.app_help(name, parser, args)
        elif args.hydra_help:
            hydra.hydra_help(name, parser, args)
        elif args.cfg:
            hydra.show_cfg(name, args.overrides, args.cfg, args.package, args.resolve)
        else:
            hydra.show_info(args.info, name, [*args.overrides, "hydra/hydra_logging=default"])
    print(redact(text.getvalue()), end="")
    return True
