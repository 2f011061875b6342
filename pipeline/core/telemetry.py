"""Dependencies that report usage by default are told not to, before anything imports them."""

import os

_SWITCHES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "NNCF_CI": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def switch_telemetry_off() -> None:
    """Set the environment variables that turn telemetry off, except for those that the user has already set."""
    for name, value in _SWITCHES.items():
        os.environ.setdefault(name, value)
