"""Hydra's flags, and the answers to those that only show something."""

import argparse
import shutil
from contextlib import redirect_stdout
from io import StringIO

from pipeline import __version__
from pipeline.core.errors import UserError
from pipeline.core.redaction import redact
from pipeline.driver.config.grid import Composer, hydra_errors
from pipeline.driver.config.key_help import help_text
from pipeline.driver.config.settings_file import add_config_flag

_INFO_CHOICES = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
_REFUSED = {
    "config_path": "--config-path would replace the built-in config. Use --config-dir, which adds to it.",
    "experimental_rerun": "--experimental-rerun is not supported. Give the settings again, with resume=true.",
    "shell_completion": "Shell completion is not supported. --help lists the keys.",
}


def hydra_parser() -> argparse.ArgumentParser:
    """Return a parser for the flags of a Hydra application. Hydra's own is private, and fails on Python 3.14."""
    parser = argparse.ArgumentParser("python -m pipeline", add_help=False)
    add = parser.add_argument
    add("overrides", metavar="key=value", nargs="*", help="a setting, or with -m several values of it")
    add("--help", "-h", action="store_true", help="list the commands and the keys")
    add("--hydra-help", action="store_true", help="list these flags")
    add("--version", action="version", version=f"inference-pipeline {__version__}", help="show this tool's version")
    add("--multirun", "-m", action="store_true", help="run a job for every combination of the values")
    add("--run", "-r", action="store_true", help="run one job")
    add_config_flag(parser)
    add("--config-dir", "-cd", metavar="FOLDER", help="a folder with presets and stages of your own")
    add("--config-name", "-cn", metavar="NAME", help="a file in that folder to start from, in place of config.yaml")
    add("--cfg", "-c", choices=("job", "hydra", "all"), help="show the settings, and run nothing")
    add("--resolve", action="store_true", help="with --cfg, resolve interpolations")
    add("--package", "-p", help="with --cfg, show only this section")
    add("--info", "-i", nargs="?", const="all", choices=_INFO_CHOICES, help="show how Hydra composes the settings")
    add("--config-path", "-cp", help=argparse.SUPPRESS)
    add("--experimental-rerun", help=argparse.SUPPRESS)
    add("--shell-completion", "-sc", action="store_true", help=argparse.SUPPRESS)
    return parser


def refuse_unsupported(args: argparse.Namespace) -> None:
    """Raise UserError for a flag of Hydra's that would be ignored or would break the config."""
    for flag, message in _REFUSED.items():
        if getattr(args, flag):
            raise UserError(message)
    if args.run and args.multirun:
        raise UserError("--run and --multirun exclude each other. Give one.")
    if (args.resolve or args.package) and not args.cfg:
        raise UserError("--resolve and --package go with --cfg. Add --cfg job.")


def help_asked_for(args: argparse.Namespace, parser: argparse.ArgumentParser, commands: tuple[str, ...]) -> str | None:
    """Return the text of `--help` or `--hydra-help`, or None if neither was given."""
    if args.help:
        return help_text(commands, max(shutil.get_terminal_size().columns, 80))
    return parser.format_help() if args.hydra_help else None


def config_asked_for(args: argparse.Namespace, composer: Composer) -> str | None:
    """Return what `--cfg` or `--info` shows, with credentials hidden, or None if neither was given."""
    if not (args.cfg or args.info):
        return None
    with hydra_errors(), redirect_stdout(StringIO()) as text:
        overrides = composer.first_overrides(args.overrides)
        if args.cfg:
            composer.hydra.show_cfg(composer.config_name, overrides, args.cfg, args.package, args.resolve)
        else:
            composer.hydra.show_info(args.info, composer.config_name, [*overrides, "hydra/hydra_logging=default"])
    return redact(text.getvalue())
