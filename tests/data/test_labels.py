import unicodedata

import pytest

from pipeline.core.errors import UserError
from pipeline.core.stats.proportions import is_chance_level
from pipeline.data.labels import label_text, map_folders, map_labels
from pipeline.data.model_classes import ModelClasses


def mapped(folders, outputs=1000, class_list=None, empty=()):
    return map_folders(folders, [*folders, *empty], ModelClasses(outputs, (), class_list))[0]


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


FORMS = {
    "config.json": '{"a": ["X"], "label2id": {"owl": 0}, "id2label": {"1": "sea lion", "0": "owl", "2": "no"}}',
    "data.yaml": "path: here\nnc: 3\nnames:\n  0: owl\n  1: sea lion\n  2: no\n",
    "data.yml": "names: [owl, sea lion, no]",
    "middle.csv": "name,index,habitat\nno,2,none\nowl,0,wood\nsea lion,1,sea\n",
    "counted.csv": "name,photos,id\nno,1,2\nowl,2,0\nsea lion,0,1\n",
    "counts.tsv": "animal\tphotos\nowl\t31\nsea lion\t7\nno\t12\n",
    "colon.txt": "2: no\n0: owl\n1: sea lion\n",
    "space.txt": "0 owl\n1 sea lion\n2 no\n",
    "literal.txt": "{0: 'owl',\n 1: 'sea lion, Otariidae',\n 2: 'no'}\n",
    "header.csv": "species\nowl\nsea lion\nno\n",
    "records.json": '[{"name": "no", "id": 2}, {"name": "owl", "id": 0}, {"name": "sea lion", "id": 1}]',
    "wrapped.json": '{"version": 2, "classes": ["owl", "sea lion", "no"]}',
}


@pytest.mark.parametrize("name", FORMS)
def test_a_class_list_reads_in_the_forms_that_people_have(tmp_path, name):
    (tmp_path / name).write_text(FORMS[name])
    assert mapped(["no", "owl", "sea_lion"], 3, tmp_path / name) == {"owl": 0, "sea_lion": 1, "no": 2}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "name,old,new\nowl,0,1\nno,1,0\nant,2,2\n", "old, new .* other orders"),
        ("a.txt", "1 owl\n2 no\n3 ant\n", "not 0 to 2"),
        ("a.txt", "background\nowl\nno\nant\n", r"first line \(background\) is a header"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.txt", "owl\n" * 2_000_000, "past the limit of 4"),
    ],
    ids=["two indices", "from one", "one too many", "deep", "large"],
)
def test_a_class_list_that_is_ambiguous_or_past_a_limit_says_why(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=cause):
        mapped(["owl"], 3, tmp_path / name)


@pytest.mark.parametrize(
    ("labels", "classes", "names_in_file", "outputs"),
    [
        (["-1", "1", "+1.0"], ("LABEL_0", "LABEL_1"), (), [0, 1, 1]),
        (["-1", "1"], ("positive", "negative"), (), [1, 0]),
        (["1", "-1", "0"], ("-1", "0", "1"), (), [2, 0, 1]),
        (["5", "1", "3"], ("1", "2", "3", "4", "5"), (), [4, 0, 2]),
        (["-1", "-1"], ("no", "yes"), (), None),
        (["0", "2", "-1"], ("CONTRA", "NEUTRAL", "ENTAIL"), ("entail", "neutral", "contra"), [2, 0, -1]),
        (["0", "1"], ("POSITIVE", "NEGATIVE"), ("neg", "pos"), [1, 0]),
        (["0", "1"], ("LABEL_0", "LABEL_1"), ("spam", "ham"), [0, 1]),
        (["None", "nan", "some"], ("some", "none"), (), [1, -1, 0]),
    ],
)
def test_labels_follow_the_names_of_the_model_and_of_the_file(labels, classes, names_in_file, outputs):
    found = map_labels(lambda: map(label_text, labels), ModelClasses(len(classes), classes), file_names=names_in_file)
    assert (found and found.classes.tolist()) == outputs


@pytest.mark.parametrize(
    ("labels", "classes", "names_in_file", "question"),
    [
        (["-1", "0", "1"], ("no", "yes"), (), "data.unlabelled=-1"),
        (["-1", "0"], ("a", "b", "c"), (), "data.unlabelled=-1"),
        (["0", "1"], ("cat", "dog"), ("spam", "ham"), "which is which cannot be told"),
    ],
)
def test_a_mapping_that_would_be_a_guess_is_a_question(labels, classes, names_in_file, question):
    with pytest.raises(UserError, match=question):
        map_labels(lambda: labels, ModelClasses(len(classes), classes), file_names=names_in_file)


@pytest.mark.parametrize(("right", "count", "classes"), [(5, 5, 2), (9, 9, 2), (3, 3, 3), (11, 12, 2)])
def test_a_near_perfect_score_on_few_samples_is_not_called_guessing(right, count, classes):
    assert not is_chance_level(right, count, classes)
