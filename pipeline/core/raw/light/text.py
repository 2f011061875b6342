"""Tokenising, chat templates and the spelling of a CTC model's tokens."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, asdict, dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import groupby
from pathlib import Path
from threading import Lock
from typing import Any

from . import save_light

_ARRAYS = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}


class _Encoded(dict[str, Any]):
    """The arrays of one text, with where its tokens come from."""

    def __init__(self, encoding: Any) -> None:
        super().__init__({name: getattr(encoding, attribute) for name, attribute in _ARRAYS.items()})
        self["offset_mapping"] = encoding.offsets
        self.sequence_ids = lambda: encoding.sequence_ids
        self.word_ids = lambda: encoding.word_ids


@dataclass(kw_only=True)
class Tokenizer:
    """A tokenizer of the `tokenizers` library, from the JSON of its `definition`."""

    definition: InitVar[str]
    pad_token_id: int | None
    pad_token_type_id: int
    padding_side: str
    truncation_side: str
    split_special_tokens: bool = False
    chat_template: str | None = None
    # A chat template may use these by name.
    special_tokens: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self, definition: str) -> None:
        import tokenizers

        self._backend = tokenizers.Tokenizer.from_str(definition)
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = self.split_special_tokens
        # Truncation is a setting of the backend, which the threads of several streams share.
        self._lock = Lock()

    def __call__(self, text: Any, pair: str | None = None, *, add_special_tokens: bool = True, **options: Any) -> Any:
        is_batch = not isinstance(text, str)
        with self._lock:
            if options.get("truncation") and options.get("max_length"):
                self._backend.enable_truncation(options["max_length"], direction=self.truncation_side)
            else:
                self._backend.no_truncation()
            texts = text if is_batch else [text if pair is None else (text, pair)]
            encodings = self._backend.encode_batch(texts, add_special_tokens=add_special_tokens)
        if not is_batch:
            return _Encoded(encodings[0])
        if padding := options.get("padding"):
            length = options["max_length"] if padding == "max_length" else max(map(len, encodings))
            for encoding in encodings:
                encoding.pad(
                    length, direction=self.padding_side, pad_id=self.pad_token_id, pad_type_id=self.pad_token_type_id
                )
        return {name: [getattr(one, attribute) for one in encodings] for name, attribute in _ARRAYS.items()}

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool = False, **_: Any) -> str:
        """Return the text of these tokens."""
        return str(self._backend.decode(list(tokens), skip_special_tokens=skip_special_tokens))

    def apply_chat_template(self, messages: Any, tokenize: bool, add_generation_prompt: bool) -> str:
        """Return the text of a conversation."""
        assert not tokenize
        given = {"messages": messages, "add_generation_prompt": add_generation_prompt, "tools": None, "documents": None}
        return str(self._template.render(**given, **self.special_tokens))

    def save_pretrained(self, folder: Path) -> None:
        """Write the tokenizer into the folder."""
        save_light(self, folder, asdict(self))
        self._backend.no_truncation()
        self._backend.save(str(folder / "tokenizer.json"), pretty=False)

    @cached_property
    def _template(self) -> Any:
        """The chat template, in a sandbox with the names that such templates expect."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        def refuse(message: str) -> None:
            raise ValueError(message)

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        environment.globals |= {"raise_exception": refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        return environment.from_string(self.chat_template or "")


@dataclass(frozen=True, kw_only=True)
class CtcSpelling:
    """What each of a CTC model's tokens spells. The blank token spells nothing, and the word delimiter a space."""

    spellings: Sequence[str]

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of one token for each frame. A token that is repeated counts once."""
        return "".join(self.spellings[min(token, len(self.spellings) - 1)] for token, _ in groupby(tokens)).strip()

    def save_pretrained(self, folder: Path) -> None:
        """Write the spellings into the folder."""
        save_light(self, folder, asdict(self))
