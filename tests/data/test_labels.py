import unicodedata

import pytest

from pipeline.data.labels import map_folders
from pipeline.errors import UserError


def mapped(folders, outputs=1000, class_list=None, empty=()):
    return map_folders(folders, [*folders, *empty], outputs, (), class_list)[0]


def test_a_subset_of_imagenet_keeps_imagenets_numbers():
    assert mapped(["n01443537", "n15075141"]) == {"n01443537": 1, "n15075141": 999}
    assert mapped(["Golden_Retriever", "goldfish"]) == {"Golden_Retriever": 207, "goldfish": 1}


def test_numbers_are_numbers_not_text():
    assert mapped(["0", "1", "10", "2"], 11) == {"0": 0, "1": 1, "10": 10, "2": 2}


def test_a_full_set_of_own_names_is_numbered_as_in_training():
    assert mapped(["dog", "ant"], 3, empty=["cat"]) == {"ant": 0, "cat": 1, "dog": 2}


@pytest.mark.parametrize(
    ("folders", "outputs", "reason"),
    [
        (["cat", "dog"], 3, "cannot be told"),
        (["1", "2", "3"], 3, "numbered 0 to 2"),
        (["crane"], 1000, "134 or 517"),
        (["goldfsh"], 1000, "Did you mean goldfish"),
    ],
)
def test_an_ambiguous_mapping_is_refused(folders, outputs, reason):
    with pytest.raises(UserError, match=reason):
        mapped(folders, outputs)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "zèbre\r\n\r\n Big Cat \r\nant\r\n\r\n"),
        ("a.csv", "Class;\r\nzèbre;\r\n;\r\nbig cat;\r\nant;\r\n"),
        ("a.CSV", 'index,name\r\n2,ant\r\n0,"zèbre"\r\n1,big cat\r\n'),
        ("a.json", '{"ant": 2, "zèbre": 0, "big cat": 1}'),
    ],
)
def test_a_class_list_reads_the_same_however_it_was_saved(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    on_a_mac = unicodedata.normalize("NFD", "zèbre")
    assert mapped([on_a_mac, "big_cat", "ant"], 3, tmp_path / name) == {on_a_mac: 0, "big_cat": 1, "ant": 2}


def test_a_class_list_of_the_wrong_length_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("ant\nbee\n")
    with pytest.raises(UserError, match="names 2 classes and the model has 3"):
        mapped(["ant"], 3, tmp_path / "a.txt")
