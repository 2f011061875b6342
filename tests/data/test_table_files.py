"""Table files in the formats, layouts and encodings that programs write."""

import bz2
import gzip
import json
import zipfile

import openpyxl
import pytest

from pipeline.core.errors import UserError
from pipeline.data.table_files import open_table

NAMES = {"text", "label"}
ROWS = [("good, very", "1"), ("dull", "0"), ("a fine cast", "1")]
CSV = 'text,label\n"good, very",1\ndull,0\na fine cast,1\n'
RECORDS = [{"text": text, "label": int(label)} for text, label in ROWS]
FILES = {
    "table.txt": CSV,
    "titled.csv": f"Reviews of March\n\n{CSV}",
    "padded title.csv": f"Exported today,\n,\n{CSV}",
    "declared.csv": "sep=;\ntext;label\ngood, very;1\ndull;0\na fine cast;1\n",
    "pandas.csv": ',text,label\n0,"good, very",1\n1,dull,0\n2,a fine cast,1\n',
    "r.csv": '"text","label"\n"1","good, very",1\n"2","dull",0\n"3","a fine cast",1\n',
    "r.txt": '"text" "label"\n"1" "good, very" 1\n"2" "dull" 0\n"3" "a fine cast" 1\n',
    "array.json": json.dumps(RECORDS),
    "indented.json": json.dumps({"version": 1, "data": RECORDS}, indent=2),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "columns.json": json.dumps({name: dict(enumerate(row[name] for row in RECORDS)) for name in ("text", "label")}),
    "table.csv.gz": gzip.compress(CSV.encode()),
    "lines.JSONL.bz2": bz2.compress("\n".join(map(json.dumps, RECORDS)).encode()),
}
LANGUAGES = {
    "cp1251": ["Очень хороший фильм, всем советую", "Скучная история и плохие актёры"],
    "cp1250": ["Příliš dlouhý a nudný příběh", "Skvělí herci, určitě doporučuji všem"],
    "cp1252": ["Une très belle découverte, à voir", "Déçu par ce récit ennuyeux"],
    "cp932": ["とても面白い映画でした", "退屈な話で、俳優も良くなかった"],
    "gbk": ["这部电影非常好看，值得推荐", "故事很无聊，演员也不好"],  # noqa: RUF001
    "cp949": ["정말 재미있는 영화였습니다", "이야기가 지루하고 배우도 별로였다"],
    "mac-roman": ["Une très belle découverte, à voir", "Déçu par ce récit ennuyeux"],
    "utf-16-le": ["A fine film", "Déçu"],
    "utf-16-be": ["A fine film", "Déçu"],
}


def rows_of(file, encoding=None):
    return [(row["text"], str(row["label"])) for row in open_table(file, NAMES, encoding).rows]


@pytest.mark.parametrize("name", FILES)
def test_a_file_reads_as_the_clean_one(tmp_path, name):
    content = FILES[name]
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert rows_of(tmp_path / name) == ROWS


def test_a_workbook_and_an_archive_read_as_the_clean_file(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Reviews")
    for row in [["Reviews of March"], [], ["text", "label"], *(record.values() for record in RECORDS)]:
        sheet.append(list(row))
    book.save(tmp_path / "book.xlsx")
    with zipfile.ZipFile(tmp_path / "table.csv.zip", "w") as archive:
        archive.writestr("table.csv", CSV)
    assert rows_of(tmp_path / "book.xlsx") == rows_of(tmp_path / "table.csv.zip") == ROWS


@pytest.mark.parametrize("texts", [["good, very", "bad;  dull"], ['a "fine" film', "a | b"], ["1,5", "a\tb"]])
def test_the_texts_of_a_lone_column_stay_whole(tmp_path, texts):
    (tmp_path / "a.csv").write_text("\n".join(["text", *texts]))
    assert [row["text"] for row in open_table(tmp_path / "a.csv", NAMES).rows] == texts


@pytest.mark.parametrize("encoding", LANGUAGES)
def test_an_encoding_is_detected(tmp_path, encoding):
    rows = [(text, "1") for text in LANGUAGES[encoding] * 3]
    (tmp_path / "a.tsv").write_bytes("\r\n".join(map("\t".join, [("text", "label"), *rows])).encode(encoding))
    assert rows_of(tmp_path / "a.tsv") == rows


def test_an_encoding_that_is_given_wins_unless_the_file_is_unicode(tmp_path):
    for encoding in ("iso8859-7", "utf-8"):
        (tmp_path / "a.csv").write_bytes("text,label\nλέξη,1\n".encode(encoding))
        assert rows_of(tmp_path / "a.csv", "iso8859-7") == [("λέξη", "1")]


@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "déçu"), ("cp1251", "плохо"), ("cp932", "退屈")])
def test_one_row_in_another_encoding_is_named(tmp_path, encoding, text):
    (tmp_path / "a.csv").write_bytes("text,label\ntrès bien,1\ncafé,1\n".encode() + f"{text},0\n".encode(encoding))
    with pytest.raises(UserError, match=r"Line 4 of a\.csv"):
        rows_of(tmp_path / "a.csv")


@pytest.mark.parametrize("name", ["a.csv.gz", "a.xlsx", "a.parquet"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_text(CSV)
    with pytest.raises(UserError, match=name):
        rows_of(tmp_path / name)
