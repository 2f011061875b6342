# @package stage.pruning
_target_: pipeline.stages.pruning.pruning
exclude: []  # layers to leave alone, by name or pattern: [conv1, 'layer4.*']
timed_in: null  # such as onnxruntime/int8: weigh each layer by its time there, not by its arithmetic
round_to: 16  # narrowing a layer leaves a multiple of this many; AVX-512 kernels pad to 16
finetune:
  max_seconds: 600
  max_steps: null
  pruning_steps: 8
  reconstruct: true
  batch_size: 8
  learning_rate: 0.001  # as a share of each filter's typical size
  train: null  # file.py:callable, in place of the built-in distillation
