"""The commands in the docs, page by page and in order, on small settings."""

import re
import shlex
import shutil
from itertools import takewhile
from pathlib import Path

import pytest

from pipeline.driver.cli.main import COMMANDS
from pipeline.driver.config.grid import Composer
from tests.support.commands import SMALL

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "benchmarks/README.md", *ROOT.glob("examples/*/README.md")]
# For the target branch's model, so that the gate has one right outcome however noisy the machine is.
SLOWER = """
import time
quick = Net.forward
Net.forward = lambda self, images: (time.sleep(0.1), quick(self, images))[1]
"""


def commands(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[3:] for line in lines if line.startswith("python -m pipeline")]


def made_small(words):
    if words[0] in COMMANDS:
        return words
    small = [*words, *SMALL, "stage.pruning.finetune.max_steps=3"]
    return small if any(word.startswith("model=") for word in words) else [*small, "input_shape=[3,32,32]"]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page, "sh")], ids=lambda page: page.name)
def test_the_commands_run(page, tmp_path, monkeypatch, cli, digits, empty_store):
    for worktree in ("main", "branch"):
        shutil.copytree(digits.folder, tmp_path / worktree)
    (tmp_path / "main/net.py").write_text((tmp_path / "main/net.py").read_text() + SLOWER)
    monkeypatch.chdir(tmp_path / "branch")
    shutil.copy(empty_store, "mlflow.db")
    for name, text in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)```", page.read_text(), re.DOTALL | re.MULTILINE):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    run_id = None
    for words in commands(page, "sh"):
        if words == ["ui"]:  # it runs until it is stopped, and has a test of its own
            continue
        done = cli(*made_small([run_id if word == "RUN" else word for word in words]))
        assert done.returncode == 0, f"{words}\n{done.stdout}{done.stderr}"
        assert ("The gate passes" in done.stdout) == any(word.startswith("baseline.") for word in words)
        run_id = next(iter(re.findall(r"export (\w{32})", done.stdout)), run_id)


@pytest.mark.parametrize(
    "words",
    [words for page in PAGES for words in commands(page, "console") if words[0] not in set(COMMANDS) - {"optimize"}],
    ids=" ".join,
)
def test_commands_that_need_a_cluster_or_many_minutes_have_valid_settings(words, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(digits.folder, tmp_path / "here"))
    shutil.copy(ROOT / "examples/reviews/eval.tsv", ".")
    shutil.copy(ROOT / "examples/prompts/prompts.jsonl", ".")
    overrides = takewhile(lambda word: not word.startswith("--"), (w for w in words if w not in ("-m", "optimize")))
    assert Composer().grid(list(overrides), words[0] in ("-m", "optimize")).specs


@pytest.mark.parametrize("page", PAGES + OTHER_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
        assert (page.parent / target).exists()
        if heading:
            titles = re.findall(r"^#+ (.+)", (page.parent / target).read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
