"""Telling machines apart in MLflow's charts, whose legends show nothing but each run's colour and name."""

import json
import re
from collections.abc import Sequence
from typing import Any

from pipeline.core.results.result import is_same_machine
from pipeline.driver.tracking.store import Store, store_errors
from pipeline.driver.tracking.upload import MAX_KEY_LENGTH, MAX_VALUE_LENGTH

Hardware = dict[str, str]

# This tag of the experiment lists the machines that it has seen, in the order of their colours.
MACHINES_TAG = "pipeline.machines"
COLOURS = ("#2563c9", "#d9730d", "#14935c", "#c8375f", "#7c4fd0", "#0c97ad", "#8a6a1c", "#d257b8")
SEPARATOR = " | "
# These keys tell machines apart, the most telling first.
_KEYS = ("gpu", "cpu", "cores", "cpu_features", "cpu_extensions")
_IDLE_WORDS = re.compile(r"\(R\)|\(TM\)|\b(NVIDIA|GeForce|Intel|AMD|CPU|Processor|\d+-Core)\b|@.*")


def label_machines(store: Store, new_runs: Sequence[Any]) -> None:
    """Colour runs by their machine, and put it before their names once there are two machines.

    A new machine has all earlier runs labelled again. A name or a colour that the user chose stays.
    """
    with store_errors(store.location):
        machines = json.loads(store.client.get_experiment(store.experiment_id).tags.get(MACHINES_TAG, "[]"))
    runs = [run for run in new_runs if _hardware_of(run)]
    has_a_new_one = any(_place_of(run, machines) is None for run in runs)
    if has_a_new_one:
        runs = [run for run in reversed(store.search({"kind": "job"})) if _hardware_of(run)]
        for run in runs:
            if _place_of(run, machines) is None:
                machines.append(_hardware_of(run))
    with store_errors(store.location):
        for run in runs:
            place = _place_of(run, machines)
            assert place is not None
            prefix = _short_name(machines[place], machines) + SEPARATOR if len(machines) > 1 else ""
            _label(store, run, prefix, COLOURS[place % len(COLOURS)])
        if has_a_new_one and len(listed := json.dumps(machines)) <= MAX_VALUE_LENGTH:
            store.client.set_experiment_tag(store.experiment_id, MACHINES_TAG, listed)


def _label(store: Store, run: Any, prefix: str, colour: str) -> None:
    job, name = run.data.tags.get("job", ""), run.info.run_name
    is_our_name = name.partition(" @ ")[0] == job or name.endswith(SEPARATOR + job)
    wanted = (prefix + job)[:MAX_KEY_LENGTH]
    if is_our_name and name != wanted:
        store.client.update_run(run.info.run_id, name=wanted)
    if "mlflow.runColor" not in run.data.tags:
        store.client.set_tag(run.info.run_id, "mlflow.runColor", colour)


def _hardware_of(run: Any) -> Hardware:
    return {key: run.data.params[f"hardware.{key}"] for key in _KEYS if f"hardware.{key}" in run.data.params}


def _place_of(run: Any, machines: Sequence[Hardware]) -> int | None:
    hardware = _hardware_of(run)
    return next((place for place, machine in enumerate(machines) if is_same_machine(machine, hardware)), None)


def _short_name(machine: Hardware, machines: Sequence[Hardware]) -> str:
    """Return the fewest words that tell the machine from the others."""
    alike = [other for other in machines if other is not machine]
    words = []
    for key in _KEYS:
        value = machine.get(key, "none")
        still_alike = [other for other in alike if other.get(key, "none") == value]
        if value != "none" and len(still_alike) < len(alike):
            words.append(f"{value} cores" if key == "cores" else " ".join(_IDLE_WORDS.sub("", value).split()))
        if value != "none" or key != "gpu" or len(still_alike) == len(alike):
            alike = still_alike
    return ", ".join(words) or " ".join(_IDLE_WORDS.sub("", machine.get("cpu", "")).split())
