"""Tables whose label is a number, or a list of numbers."""

from typing import Any

from pipeline.data.forms.form import TableForm, number_in, unquoted


class Numbers(TableForm):
    """A form whose targets are numbers, or lists of them for a model with several outputs."""

    def target_of(self, label: Any) -> Any:
        label = unquoted(label)
        if not isinstance(label, list):
            return number_in(label)
        numbers = list(map(number_in, label))
        return None if None in numbers or not numbers else numbers
