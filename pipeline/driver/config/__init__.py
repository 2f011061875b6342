"""Turning the command line and YAML into the settings of jobs. This is the only package that imports Hydra."""
