"""A race, in which jobs of a sweep are built again and timed in the same rounds. docs/reference.md has the format."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from pipeline.core.errors import UserError
from pipeline.core.files import write_atomically
from pipeline.core.results.result import FORMAT_VERSION, Timing

RACE_FILES = "race-*.json"


@dataclass(frozen=True, kw_only=True)
class Entrant:
    """One job in a race, with its timing or the reason why it has none."""

    result_id: str
    name: str
    timing: Timing | None = None
    # This says why the entrant has no timing.
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Race:
    """A stored race. Its entrants were timed in the same rounds, so any two of them can be paired."""

    format_version: int = FORMAT_VERSION
    id: str
    # This is in seconds since the epoch.
    ended_at: float
    entrants: list[Entrant] = field(default_factory=list)
    # The race was run to check an answer, so its times set the absolute level that other times are scaled to.
    confirms: bool = False

    @property
    def timings(self) -> dict[str, Timing]:
        """The timings of the entrants that ran, by result id."""
        return {entrant.result_id: entrant.timing for entrant in self.entrants if entrant.timing}

    @property
    def was_too_busy(self) -> bool:
        """Whether the machine was too busy for the times of any one entrant to mean anything."""
        return any(timing.was_too_busy for timing in self.timings.values())

    @property
    def rounds(self) -> int:
        """The number of rounds, which is 0 if no entrant ran."""
        return max((len(timing.turns_ms) for timing in self.timings.values()), default=0)


@dataclass(frozen=True)
class Building:
    """A worker's message that says which entrant it is building, so that a fault there costs only that entrant."""

    result_id: str | None


def race_file(race_id: str) -> str:
    """Return the name of a race's file, on disk and as an artifact."""
    return RACE_FILES.replace("*", race_id)


def write_race(race: Race, folder: Path) -> Path:
    """Write the race into the folder, whole or not at all, and return the file's path."""
    write_atomically(folder / race_file(race.id), msgspec.json.encode(race) + b"\n")
    return folder / race_file(race.id)


def read_race(path: Path) -> Race:
    """Return the race in the file. Raise UserError if the file is damaged, or of a newer format."""
    try:
        race = msgspec.json.decode(path.read_bytes(), type=Race)
    except (OSError, msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{path.name} cannot be read ({error}). `recommend --confirm` runs a new race.") from None
    if race.format_version > FORMAT_VERSION:
        raise UserError(f"{path.name} has format {race.format_version}, which is too new. Upgrade the package.")
    are_timings_whole = all(len(timing.turns_ms) == race.rounds and timing.is_whole for timing in race.timings.values())
    if not race.id.isalnum() or not are_timings_whole:
        raise UserError(f"{path.name} is damaged. `recommend --confirm` runs a new race.")
    return race
