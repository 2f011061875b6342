"""What a model's outputs are called, by its own config or by the user's class list."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.data.class_list import read_class_list
from pipeline.workload.model_info import are_placeholders


@dataclass(frozen=True)
class ModelClasses:
    """How many outputs a classifier has, and what its own config and the user's class list call them."""

    # This is 0 where the outputs do not tell how many classes there are, as with some detectors.
    outputs: int
    known: Sequence[str] = ()
    class_list: Path | None = None
    encoding: str | None = None

    def names(self) -> list[list[str]]:
        """Return the names that each output goes by. The list is empty if nothing names them."""
        if self.class_list:
            return read_class_list(self.class_list, self.outputs, self.encoding)
        return _aliases(self.known) if len(self.known) == self.outputs else []

    @property
    def has_real_names(self) -> bool:
        """Whether the outputs have names of their own, and not LABEL_0, LABEL_1 and so on."""
        return bool(self.class_list) or (len(self.known) == self.outputs and not are_placeholders(self.known))


def _aliases(known: Sequence[str]) -> list[list[str]]:
    """Return each class's name and its comma-separated parts, since a config may call it "tench, Tinca tinca"."""
    aliases = []
    for name in known:
        parts = [part.strip() for part in name.split(",")] if "," in name else []
        aliases.append([name, *parts])
    return aliases
