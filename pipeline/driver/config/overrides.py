"""Reading `key=value` words, and expanding the sweeps among them into jobs."""

import math
import shlex
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice, product
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from pipeline.core.errors import UserError
from pipeline.core.redaction import redact
from pipeline.core.settings.values import key_named

# A larger sweep is refused, since even checking its settings would take minutes.
MAX_JOBS = 10_000
# Values may be nested this deep, since Hydra and OmegaConf read them by recursion.
MAX_DEPTH = 16
# One override may have this many characters, which bounds the time that it takes to parse.
MAX_LENGTH = 10_000


def quoted(text: str) -> str:
    """Return the text as one string value of Hydra's override grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def parse(word: str, parser: OverridesParser) -> Override:
    """Parse one `key=value` word. Paths and free text need no quotes, although Hydra's grammar asks for them."""
    key, equals, value = word.partition("=")
    depths = accumulate((char in "[{(") - (char in "]})") for char in word)
    if len(word) > MAX_LENGTH or max(depths, default=0) > MAX_DEPTH:
        raise UserError(
            f"{key[:40]} is past the limit of {MAX_LENGTH:,} characters, nested {MAX_DEPTH} deep. Shorten it."
        )
    is_bare = value[:1] not in ("'", '"', "") and value != "null"
    quoting = key_named(key).quoting
    if is_bare and (quoting == "text" or (quoting == "path" and _is_existing_path(value))):
        word = f"{key}={quoted(value)}"
    try:
        return parser.parse_overrides([word])[0]
    except HydraException:
        if quoting == "path" and is_bare:
            return parser.parse_overrides([f"{key}={','.join(map(quoted, value.split(',')))}"])[0]
        if not equals:
            raise UserError(f"{redact(word)} is not key=value. Write it like batch_size=8, with no spaces.") from None
        raise UserError(
            f"Hydra cannot read {redact(word)}. If the value is text, quote it: "
            + shlex.quote(f'{key}="{redact(value)}"')
        ) from None


def _is_existing_path(value: str) -> bool:
    """Return whether the value, or its part before the last colon as in `net.py:Net`, is a path that exists."""
    try:
        return any(Path(text).expanduser().exists() for text in (value, value.rpartition(":")[0]) if text)
    except (OSError, RuntimeError):
        return False


def expand(overrides: Iterable[Override]) -> list[tuple[str, ...]]:
    """Return one line of words for each combination of the values. A later override of a key replaces an earlier."""
    axes = {override.get_key_element().lstrip("+"): _words_of(override) for override in overrides}
    check_size(math.prod(map(len, axes.values())))
    return list(product(*axes.values()))


def check_size(jobs: int) -> None:
    """Raise UserError for a sweep of more than MAX_JOBS jobs."""
    if jobs > MAX_JOBS:
        raise UserError(f"This sweep has more than {MAX_JOBS:,} jobs, which is the limit. Sweep fewer values.")


def _words_of(override: Override) -> Sequence[str]:
    """Return one `key=value` word for each value that the override lists."""
    if not override.is_sweep_override():
        return [str(override.input_line)]
    values = []
    if override.is_discrete_sweep():
        values = list(islice(override.sweep_string_iterator(), MAX_JOBS + 1))
    if not values:
        raise UserError(f"{override.input_line} lists no values. Write them like 1,8,32 or range(1,9).")
    return [f"{override.get_key_element()}={value}" for value in values]
