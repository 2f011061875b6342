"""From the command line and YAML to cells. This is the only package that imports Hydra."""
