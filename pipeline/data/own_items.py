"""The items that the user's own dataset, loader or generator gives, and what in each is the sample and the label."""

import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset
from torchvision.datasets import DatasetFolder

from pipeline.core.errors import UserError, one_line
from pipeline.core.project import Project
from pipeline.data.raw_dataset import limited
from pipeline.data.row_store import RowStore, write_rows
from pipeline.models.code import load_callable
from pipeline.models.identity import seeded
from pipeline.workload.model_info import USUAL_LABEL_COLUMNS
from pipeline.workload.tensors import Inputs

# A stream without a length may never end.
MAX_STREAMED = 100_000
_LABEL_KEYS = (*USUAL_LABEL_COLUMNS, "transcription")


class Items:
    """The items that the user's callable returns, which can be read by index and split into a sample and a label."""

    def __init__(self, name: str, spec: str, limit: int | None, project: Project) -> None:
        self.name = name
        function, self._folder = load_callable(name.partition("=")[0], spec, project)
        made = self._call(0, function)
        if isinstance(made, DataLoader):
            made = made.dataset
        if isinstance(made, IterableDataset) or not (hasattr(made, "__getitem__") and hasattr(made, "__len__")):
            if not hasattr(made, "__iter__"):
                raise UserError(f"{name} returned {type(made).__name__}. Return a torch dataset, or a list of samples.")
            made = self._call(0, lambda: _Spooled(name, made, limit))
        if not len(made):
            raise UserError(f"{name} has no samples. Return a dataset that has some.")
        self._items = made
        self._kept = limited(len(made), limit)

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, index: int) -> Any:
        return self._call(index, lambda: self._items[self._kept[index]])

    def class_names(self, label_keys: Sequence[str]) -> Sequence[str]:
        """Return the names of the class numbers, as the datasets library or torchvision's datasets have them."""
        features = getattr(self._items, "features", None)
        if isinstance(features, Mapping):
            label = next((features[key] for key in (*label_keys, *_LABEL_KEYS) if key in features), None)
            return getattr(getattr(label, "feature", label), "names", ())
        if isinstance(self._items, DatasetFolder) and self._items.target_transform is None:
            return self._items.classes
        return ()

    def split(self, index: int, inputs: int | None = None, label_keys: Sequence[str] = ()) -> tuple[Any, Any]:
        """Return an item's sample and its label, which is None if it has none.

        An item is a sample alone, a tuple that ends with its label, or a dict. The model takes `inputs` tensors.
        """
        item = self[index]
        if isinstance(item, Mapping):
            label_key = next((key for key in (*label_keys, *_LABEL_KEYS) if key in item), None)
            sample = {key: value for key, value in item.items() if key != label_key}
            label = item[label_key] if label_key else None
            return sample, label
        if not isinstance(item, tuple | list):
            return item, None
        # The model takes all of the item's values, and the last is no scalar, so it is an input and not a label.
        if len(item) == inputs and inputs > 1 and np.ndim(item[-1]):
            return item, None
        if len(item) == 1:
            return item[0], None
        if len(item) == 2:
            return item[0], item[-1]
        return tuple(item[:-1]), item[-1]

    def _call(self, seed: int, function: Callable[[], Any]) -> Any:
        """Call the user's code under a seed, so that a random transform gives every model the same sample."""
        try:
            with self._folder.active(), seeded(seed):
                return function()
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{self.name} raised {one_line(error)}. It is called without arguments.") from error


class _Spooled:
    """A stream, written to disk once so that its items can be read in any order."""

    def __init__(self, name: str, stream: Any, limit: int | None) -> None:
        self._folder = TemporaryDirectory()
        file = Path(self._folder.name, "rows")
        write_rows(file, ((pickle.dumps(item), None) for item in islice(stream, limit or MAX_STREAMED + 1)))
        self._rows = RowStore(file)
        if not limit and len(self._rows) > MAX_STREAMED:
            raise UserError(
                f"{name} streams more than {MAX_STREAMED:,} samples. Set data.limit to take its first ones."
            )

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        return pickle.loads(self._rows[index][0])


def as_inputs(sample: Any) -> Inputs:
    """Return a sample with its arrays and numbers as tensors. A dict's strings and None values are left out."""
    if isinstance(sample, Mapping):
        return {key: as_inputs(value) for key, value in sample.items() if not isinstance(value, str | None)}
    if isinstance(sample, tuple):
        return tuple(map(as_inputs, sample))
    # It is cloned, since a view would carry all of its storage through a pipe.
    tensor = torch.as_tensor(sample).detach().cpu().clone()
    return tensor.float() if tensor.dtype == torch.float64 and not isinstance(sample, torch.Tensor) else tensor


def is_raw(sample: Any) -> bool:
    """Return whether a sample is a text, a pair of texts, a file or an image, and not yet a model's input."""
    first = sample[0] if isinstance(sample, tuple | list) and sample else sample
    return isinstance(first, str | bytes | os.PathLike | Image.Image)


def plain_value(label: Any) -> Any:
    """Return a label with its tensors and arrays as lists and numbers. One as large as a mask becomes None."""
    if isinstance(label, torch.Tensor | np.ndarray | np.generic):
        return label.tolist() if label.ndim < 2 or (label.ndim == 2 and label.shape[-1:] <= (4,)) else None
    if isinstance(label, Mapping):
        return {str(key): plain_value(value) for key, value in label.items()}
    if isinstance(label, list | tuple):
        return list(map(plain_value, label))
    return label if isinstance(label, str | int | float) else None
