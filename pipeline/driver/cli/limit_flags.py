"""The limits that `recommend`, `optimize`, `report` and `export` take."""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import get_args

from pipeline.core.errors import UserError, did_you_mean
from pipeline.core.results.metrics import Metric
from pipeline.driver.cli import options
from pipeline.driver.decision.limits import DEFAULT_DROP, HEADLINE, Limits, Objective, Rate

HIGHEST_PERCENTILE = 99.9


def add_limit_flags(parser: argparse.ArgumentParser) -> None:
    """Add the limits, `--strict` and `--objective`."""
    for flag, metavar, words in (
        ("--max-latency-ms", "MS", "of one batch: the median, unless --percentile is given"),
        ("--percentile", "P", f"limit and rank this percentile of the latency, from 50 to {HIGHEST_PERCENTILE}"),
        ("--max-memory-mb", "MB", "at the peak of a call"),
        ("--min-throughput", "RATE", "samples per second"),
        ("--max-first-token-ms", "MS", "of a model that generates: the median time to an answer's first token"),
        ("--min-tokens-per-second", "RATE", "of a model that generates: the later tokens of a whole batch"),
        ("--max-top1-drop", "POINTS", "the same as --max-drop top1=POINTS"),
    ):
        parser.add_argument(flag, metavar=metavar, type=options.not_negative, help=words)
    parser.add_argument(
        "--rate",
        metavar="R",
        type=_parse_rate,
        help="requests per second that arrive at random, or max; --max-latency-ms is then a request's 99th percentile",
    )
    parser.add_argument(
        "--max-drop",
        metavar="[NAME=]X",
        type=_parse_drop_limit,
        action="append",
        default=[],
        help="against the unoptimised model: X points of accuracy (percent of your own metrics), or X of the metric "
        "NAME in its own unit, or none; it can be repeated; default: one point",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="hold a drop's whole 95%% interval to its limit; by default it may reach three times as far",
    )
    parser.add_argument(
        "--objective",
        choices=get_args(Objective),
        help="default: throughput; latency if only throughput is limited; headroom with --rate",
    )


def check_limit_flags(args: argparse.Namespace) -> None:
    """Raise UserError for flags that make no sense, whatever was measured."""
    if args.percentile is not None and not 50 <= args.percentile <= HIGHEST_PERCENTILE:
        raise UserError(f"--percentile {args.percentile:g} must be from 50 to {HIGHEST_PERCENTILE}, such as 99.")
    if args.percentile is not None and args.max_latency_ms is None and args.objective != "latency":
        raise UserError("--percentile says which latency counts. Give --max-latency-ms or --objective latency too.")
    if args.rate and args.percentile not in (None, 99):
        raise UserError("With --rate, --max-latency-ms is always the 99th percentile. Drop --percentile.")
    if args.rate and args.max_latency_ms == 0:
        raise UserError("No request finishes within --max-latency-ms 0. Give a limit above 0.")


def check_objective(limits: Limits) -> None:
    """Raise UserError if the objective does not go with the limits."""
    if limits.objective == "headroom" and not limits.rate:
        raise UserError("--objective headroom is for a rate of requests. Add --rate.")
    if limits.objective == "latency" and limits.rate:
        raise UserError("--objective latency ranks single calls, not requests. Drop it, and lower --max-latency-ms.")


def has_limits(args: argparse.Namespace) -> bool:
    """Return whether any limit was given. `--strict` and `--objective` do not count, as they only modify limits."""
    numbers = (args.max_latency_ms, args.percentile, args.max_memory_mb, args.min_throughput, args.max_top1_drop)
    of_tokens = (args.max_first_token_ms, args.min_tokens_per_second)
    return any(number is not None for number in (*numbers, *of_tokens)) or bool(args.rate or args.max_drop)


def with_modifiers(limits: Limits, args: argparse.Namespace) -> Limits:
    """Return the limits under the `--strict` and `--objective` that were given."""
    return replace(limits, strict=limits.strict or args.strict, objective=args.objective or limits.objective)


def limit_words(limits: Limits) -> list[str]:
    """Return the flags that give these limits. At least one of them is a limit, so that they replace stored ones."""
    values = {
        "--max-latency-ms": limits.max_latency_ms,
        "--percentile": limits.percentile,
        "--max-memory-mb": limits.max_memory_mb,
        "--min-throughput": limits.min_throughput,
        "--max-first-token-ms": limits.max_first_token_ms,
        "--min-tokens-per-second": limits.min_tokens_per_second,
        "--rate": limits.rate,
    }
    words = []
    for flag, value in values.items():
        if value is not None:
            words += [flag, _flag_value(value)]
    for metric, limit in limits.max_drop.items():
        words += ["--max-drop", _flag_value(limit) if metric == HEADLINE else f"{metric}={_flag_value(limit)}"]
    if not words:
        words = ["--max-drop", _flag_value(DEFAULT_DROP)]
    if limits.objective:
        words += ["--objective", limits.objective]
    if limits.strict:
        words.append("--strict")
    return words


def _flag_value(value: float | str | None) -> str:
    """Return a limit as its flag takes it."""
    return "none" if value is None else str(value).removesuffix(".0")


def _parse_rate(text: str) -> Rate:
    """Return the value of `--rate`, which is `max` or a number above 0."""
    if text == "max":
        return "max"
    rate = options.not_negative(text)
    if rate == 0:
        raise argparse.ArgumentTypeError("0 is no rate. Give requests per second, such as 50.")
    return rate


def _parse_drop_limit(text: str) -> tuple[str, float | None]:
    """Return the metric and the limit of a `--max-drop` value. Without a name, it is for the headline metric."""
    name, _, limit = text.rpartition("=")
    metric = name.strip() or HEADLINE
    if limit.strip().lower() == "none":
        return metric, None
    return metric, options.not_negative(limit)


def limits_of(args: argparse.Namespace, metrics: Iterable[Metric]) -> Limits:
    """Return the limits that the flags give. `metrics` are those that the jobs' task has, if they were scored."""
    drops = list(args.max_drop)
    if args.max_top1_drop is not None:
        drops.append(("top1", args.max_top1_drop))
    max_drop: dict[str, float | None] = {}
    metrics = list(metrics)
    for name, limit in drops:
        first_limit = max_drop.setdefault(_metric_meant_by(name, metrics), limit)
        if first_limit != limit:
            of_metric = "" if name == HEADLINE else f" of {name}"
            raise UserError(f"The drop{of_metric} has two limits. Give one.")
    return Limits(
        max_latency_ms=args.max_latency_ms,
        percentile=None if args.rate else args.percentile,
        max_memory_mb=args.max_memory_mb,
        min_throughput=args.min_throughput,
        max_first_token_ms=args.max_first_token_ms,
        min_tokens_per_second=args.min_tokens_per_second,
        max_drop=max_drop,
        rate=args.rate,
        strict=args.strict,
        objective=args.objective,
    )


def _metric_meant_by(word: str, metrics: Sequence[Metric]) -> str:
    """Return the name of the metric that has this name or label. Where nothing was scored, no name is wrong."""
    for metric in metrics:
        if word in (metric.name, metric.label):
            return metric.name
    if word in (HEADLINE, "top1") or not metrics:
        return word
    known = list(dict.fromkeys(metric.label if metric.is_own else metric.name for metric in metrics))
    hint = did_you_mean(word, known) or f" Choose from {', '.join(known)}."
    raise UserError(f"--max-drop names {word}, which is no metric of this model and its data.{hint}")
