# `python -m pipeline --help` and docs/reference.md list the keys. Their defaults come from their declarations in
# pipeline/core/settings/, which Hydra knows as the config pipeline_keys.
defaults:
  - pipeline_keys
  - _self_
  - stage/setup
  - stage/gpu_move
  - stage/batching
  - stage/pruning
  - stage/runtime
  - stage/timing_audit
  - measure: default
  - preset: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

hydra:
  job:
    name: pipeline
  run:
    dir: outputs/${sweep_id:}
  sweep:
    dir: multirun/${sweep_id:}
