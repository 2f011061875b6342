"""Reading text files as people save them: compressed or not, and in any usual encoding."""

import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from lzma import LZMAError
from pathlib import Path
from typing import IO, Any

from pipeline.core.errors import UserError, one_line

# This limits the size of a class list, an index of shards or a YAML file. ImageNet-21k's class list has 1 MB.
MAX_TEXT_MB = 4
# A file's suffix says how it is compressed. The values are fsspec's names.
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}
# The detector chooses among the encodings that today's programs write. With all that it knows, it errs on short files.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949", "koi8-r", "mac-roman"),
)
# A lone accented word fits several encodings about equally well, so the commonest of all gets a small lead.
_WEIGHTS: dict[str | None, float] = {"Windows-1252": 1.1}
# The detector is shown at most this many lines.
_LINES_OF_EVIDENCE = 2000
# A line in another encoding is seldom valid UTF-8 by chance. If this share of them is, the file mixes encodings.
_SHARE_OF_UTF8 = 0.1
# Python's `surrogateescape` puts these characters in the place of bytes that it cannot decode.
_UNDECODED = re.compile("[\udc80-\udcff]")


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    """Open the file for reading its bytes, decompressed if its suffix says that it is compressed."""
    compression = COMPRESSIONS.get(path.suffix.lower())
    if compression is None:
        with path.open("rb") as file:
            yield file
        return
    import fsspec

    try:
        with fsspec.filesystem("file").open(str(path), "rb", compression=compression) as file:
            yield file
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, LZMAError) as error:
        raise UserError(f"{path.name} cannot be decompressed ({one_line(error)}). Copy it again.") from None


def encoding_of(path: Path, if_not_unicode: str | None = None) -> str:
    """Return the file's encoding. A file that is not Unicode gets `if_not_unicode`, or else the detector's answer."""
    with _opened(path) as file:
        # Lines of plain ASCII are the same in every encoding, and would only drown out the others.
        lines = list(islice((line for line in file if not line.isascii() or b"\0" in line), _LINES_OF_EVIDENCE))
    in_utf8 = sum(b"\0" not in line and not _UNDECODED.search(line.decode(errors="surrogateescape")) for line in lines)
    if in_utf8 == len(lines):
        return "utf-8"
    import chardet

    found = chardet.detect_all(b"".join(lines), prefer_superset=True, include_encodings=_ENCODINGS)
    detected = max(found, key=lambda guess: guess["confidence"] * _WEIGHTS.get(guess["encoding"], 1))["encoding"]
    if detected and is_unicode(detected):
        return detected
    if if_not_unicode:
        return if_not_unicode
    return detected if detected and in_utf8 < _SHARE_OF_UTF8 * len(lines) else "utf-8"


def is_unicode(encoding: str) -> bool:
    """Return whether this is the name of UTF-8, UTF-16 or UTF-32."""
    return encoding.lower().startswith("utf")


def text_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield the lines of a text file of any size, with their line ends. Raise UserError for one of another encoding."""
    number = 1
    with _opened(path) as file:
        try:
            for line in io.TextIOWrapper(file, encoding, errors="surrogateescape", newline=""):
                if not line.isascii() and _UNDECODED.search(line):
                    raise UnicodeError
                yield line.removeprefix("\ufeff")
                number += 1
        except UnicodeError:
            raise UserError(
                f"Line {number} of {path.name} is not in {encoding}, in which the file was read. "
                "Correct that line, or save the whole file as UTF-8."
            ) from None


def read_text(path: Path, if_not_unicode: str | None = None, most_mb: int = MAX_TEXT_MB) -> str:
    """Return the whole text of a file. Raise UserError if the file is larger than `most_mb`."""
    megabytes = path.stat().st_size / 1e6
    if megabytes > most_mb:
        raise UserError(f"{path} has {megabytes:.1f} MB, past the limit of {most_mb}. Check that it is the right file.")
    return "".join(text_lines(path, encoding_of(path, if_not_unicode)))


def read_json(path: Path, if_not_unicode: str | None = None, most_mb: int = MAX_TEXT_MB) -> Any:
    """Return the content of a user's JSON file. Raise UserError if it is not valid."""
    try:
        return json.loads(read_text(path, if_not_unicode, most_mb))
    except json.JSONDecodeError as error:
        raise UserError(f"{path.name} is not valid JSON. Correct line {error.lineno}.") from None
    except (RecursionError, ValueError):
        raise UserError(
            f"{path.name} is nested too deeply, or has too long a number. Check that it is the right file."
        ) from None
