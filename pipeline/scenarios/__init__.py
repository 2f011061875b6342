"""One folder for each way in which calls arrive. core/settings/scenarios.py declares their keys."""
