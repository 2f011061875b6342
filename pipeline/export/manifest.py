"""An export's manifest.json: what the folder holds, and what it promises. docs/reference.md describes the fields."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

MANIFEST_FILE = "manifest.json"
MANIFEST_FORMAT = 1


@dataclass(frozen=True)
class TensorType:
    """The shape and type of an input or output, as it was timed."""

    shape: list[int]
    dtype: str


@dataclass(frozen=True)
class RawSupport:
    """What `load(raw=True)` takes (`text`, `image` or `audio`), and the further packages that it needs."""

    takes: str
    requirements: list[str]
    # It is `arrays`, `texts`, or `answers` that JSON can hold.
    returns: str = "arrays"
    takes_pairs: bool = False
    generates: bool = False
    # Each says which names of which of the user's files are in the export.
    own_code: list[str] = field(default_factory=list)
    # These outputs have no row for each sample, so `load(raw=True)` does not return them.
    left_out: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class EndToEnd:
    """The export against the original, in paired rounds in a new process with the system's allocator."""

    # Both sides began with `raw` texts or files, or with `tensors` if the export takes nothing else.
    inputs: str
    batch_size: int
    rounds: int
    latency_ms: float
    original_latency_ms: float
    speedup: float
    speedup_low: float
    speedup_high: float
    # These are of `load()` on tensors, in the same rounds.
    model_latency_ms: float | None = None
    model_speedup: float | None = None
    model_speedup_high: float | None = None


@dataclass(frozen=True, kw_only=True)
class Contents:
    """What the folder holds. The worker that writes the model knows this."""

    kind: str
    requirements: list[str]
    inputs: dict[str, TensorType]
    # For each input, this names the axes along which it takes other sizes than the timed ones.
    free_axes: dict[str, dict[int, str]]
    outputs: dict[str, TensorType]
    classes: list[str] | None
    preprocessing: dict[str, Any] | str | None
    raw: RawSupport | None
    # Each is a sentence on something that the export does not take, although the model did.
    limits: list[str]
    # This holds the SHA-256 of each file, by its path in the folder.
    files: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Promises:
    """What was measured and decided about the model. The driver knows this."""

    run_id: str
    name: str
    fit_to_ship: bool
    decision: dict[str, Any]
    streams: int
    server: dict[str, Any] | None
    settings: dict[str, Any]
    figures: dict[str, float]
    races: list[dict[str, Any]]
    facts: dict[str, str]
    hardware: dict[str, str]
    versions: dict[str, str]


@dataclass(frozen=True)
class Manifest:
    """All that is said of one export. `check` has the figures that its load.py printed in a new process."""

    promises: Promises
    contents: Contents
    check: dict[str, float]
    # This is None if the machine was too busy to time it.
    end_to_end: EndToEnd | None = None

    @property
    def requirements(self) -> list[str]:
        """All packages that the export needs, for tensors and for raw inputs."""
        of_raw = self.contents.raw.requirements if self.contents.raw else []
        return list(dict.fromkeys([*self.contents.requirements, *of_raw]))

    def plain(self) -> dict[str, Any]:
        """Return it as manifest.json holds it: one mapping, with the fields that identify the export first."""
        promises, contents = (msgspec.to_builtins(part, str_keys=True) for part in (self.promises, self.contents))
        first = {name: promises[name] for name in ("run_id", "name", "fit_to_ship", "decision")}
        measured = {"check": self.check, "end_to_end": msgspec.to_builtins(self.end_to_end)}
        return {"format_version": MANIFEST_FORMAT, **first, **contents, **measured, **promises}
