"""Keys that are kept in a file of the user's."""

import pytest
import yaml

from pipeline.driver.config.flags import hydra_parser
from pipeline.driver.config.grid import Composer
from pipeline.driver.config.search_space import TrialComposer
from pipeline.driver.config.settings_file import with_keys_of
from tests.support.commands import in_process

KEYS = """\ufeff# Ours
batch_size: [1, 8]\r
input_shape: [3, 32, 32]
measure:
  max_seconds: 2
model_args: {num_classes: 7}
tracking.experiment: "team's run, 2"
data:
"""


def words(folder, *command_line):
    (folder / "ours.YML").write_text(KEYS)
    return with_keys_of(hydra_parser().parse_intermixed_args(["--config", "ours.YML", *command_line]))


def test_a_list_is_a_sweep_unless_the_key_takes_a_list(folder):
    grid = Composer().grid(words(folder), multirun=True)
    assert [spec.settings.batch_size for spec in grid.specs] == [1, 8]
    settings = grid.specs[0].settings
    assert (settings.input_shape, settings.measure.max_seconds) == ((3, 32, 32), 2)
    assert (settings.model_args, grid.tracking.experiment) == ({"num_classes": 7}, "team's run, 2")


def test_the_command_line_wins_in_a_job_and_in_a_search(folder, capsys):
    assert TrialComposer(Composer(), words(folder, "batch_size=4")).space.given["batch_size"] == [4]
    shown = in_process(["--config", "ours.YML", "batch_size=4", "--cfg", "job"], capsys).stdout
    assert yaml.safe_load(shown)["batch_size"] == 4


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("batchsize: 8", "Did you mean batch_size"),
        ("minutes: 3", "Give --minutes"),
        ("- 8", "must map keys to values"),
        ("model: ${oc.env:MODEL", "cannot be used"),
        ("null: 1", "cannot be used"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, said, folder, capsys):
    (folder / "ours.yaml").write_text(text)
    done = in_process(["optimize", "--config", "ours.yaml"], capsys)
    assert done.returncode == 2 and said in done.stderr


def test_the_models_arguments_arrive_as_yaml_reads_them(folder):
    text = 'model_args: {v: "1.10", r: "1234567", f: "true", s: "a,b", n: 3, l: [{a: "1"}]}'
    (folder / "ours.yaml").write_text(text)
    overrides = with_keys_of(hydra_parser().parse_intermixed_args(["--config", "ours.yaml"]))
    assert Composer().grid(overrides, False).specs[0].settings.model_args == yaml.safe_load(text)["model_args"]
