"""The cache's bound, and the command that shows and empties it."""

import json
import os
import subprocess
import time

import pytest
from filelock import FileLock

from pipeline.core.cache_bound import LARGE_BYTES, bounded_cache, remove_large_unused, using_cache
from tests.support.commands import in_process
from tests.support.jobs import settings_with


def filled(folder, limit_mb, keys="abc"):
    settings = settings_with(start_folder=str(folder), cache_limit_gb=limit_mb / 1000)
    cache = settings.project.cache
    entries = {}
    for age, key in enumerate(keys):
        entries[key] = cache.entry("onnx", key, lambda entry: (entry / "weights").write_bytes(bytes(10**6)))
        os.utime(entries[key].with_suffix(".json"), (age + 1, age + 1))
    return settings, entries


def test_the_least_recently_used_entries_go_until_the_cache_is_within_its_bound(folder):
    settings, entries = filled(folder, limit_mb=2.5)
    with bounded_cache(settings):
        settings.project.cache.entry("onnx", "a", None)
    assert [key for key, entry in entries.items() if entry.exists()] == ["a", "c"]


def test_nothing_goes_while_another_command_uses_the_cache(folder, capsys):
    settings, entries = filled(folder, limit_mb=0)
    with FileLock(settings.project.cache.root / "in_use/another.lock"):
        with bounded_cache(settings):
            pass
        assert "Another command is using" in in_process(["cache", "--clear"], capsys).stderr
    assert all(entry.exists() for entry in entries.values())


def test_the_command_shows_the_entries_and_removes_only_those(folder, capsys):
    settings, entries = filled(folder, limit_mb=100)
    notes = settings.project.cache.root / "onnx/mine/notes.txt"
    notes.parent.mkdir()
    notes.write_text("not an entry")
    assert "onnx" in in_process(["cache"], capsys).stdout
    assert json.loads(in_process(["cache", "--json"], capsys).stdout)["bytes"] == 3 * 10**6
    assert in_process(["cache", "--clear"], capsys).returncode == 0
    assert notes.exists() and not any(entry.exists() for entry in entries.values())


def test_git_ignores_the_cache(folder):
    filled(folder, limit_mb=100)
    subprocess.run(["git", "init", "-q"], check=True)
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_search_removes_its_losers_but_no_model_that_another_command_may_have_trained(folder, is_shared):
    cache = settings_with(start_folder=str(folder)).project.cache
    with using_cache(cache.root):
        began = time.time()
        time.sleep(0.05)
        entries = [
            cache.entry(kind, "key", lambda entry: (entry / "weights").write_bytes(bytes(LARGE_BYTES + 1)))
            for kind in ("onnx", "recovered")
        ]
        if is_shared:
            with FileLock(cache.root / "in_use/another.lock"):
                pass
        remove_large_unused(cache.root, began, time.time() + 1)
    assert [entry.exists() for entry in entries] == [False, is_shared]
