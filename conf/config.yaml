# docs/reference.md explains every key.
defaults:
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

model: resnet18
model_args: {}
weights: null
weights_key: null
trust_checkpoint: false
input_shape: null
inputs: null
task: auto
length: null

device: auto
threads: null
allocator: pinned
cudnn_benchmark: false

batch_size: 32
prune: 0
prune_method: magnitude
recovery: none
runtime: eager
precision: default
quantization: static
int8:
  ranges: extremes
  float_share: 0
autocast: false
channels_last: false
compile_mode: default
cuda_graph: false
streams: 1

scenario: rounds
rate: null
latency_limit_ms: null

data:
  eval: null
  calibration: null
  classes: null
  transform: null
  limit: null
  evaluate: null
  higher_is_better: []
  lower_is_better: []
  text_column: null
  label_column: null
  holdout: 0

baseline:
  model: null
  weights: null
  tolerance: 0.05

stages: [setup, gpu_move, batching, pruning, runtime, timing_audit]
cells: []
screening: false
profile: false
seed: 0
repeat: 0
resume: false
timeout_seconds: 7200
cache_folder: .pipeline_cache

tracking:
  uri: null
  experiment: inference
  enabled: true

hydra:
  job:
    name: pipeline
  run:
    dir: outputs/${sweep_id:}
  sweep:
    dir: multirun/${sweep_id:}
  help:
    template: |
      Find the batch size, pruning, precision and runtime to ship a PyTorch model with.

        python -m pipeline [key=value ...]                    one job
        python -m pipeline -m batch_size=1,8,32 prune=0,0.6   a sweep
        python -m pipeline COMMAND --help                     a command:
            optimize, ui, report, compare, recommend, export, sync, doctor

      Groups (group=option):

      $APP_CONFIG_GROUPS
      Keys and their values (key=value):

      $CONFIG
      --hydra-help lists Hydra's flags, such as --config-dir and --cfg.
