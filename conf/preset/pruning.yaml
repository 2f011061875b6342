# @package _global_
# The methods for convolutional networks, bare and with recovery. Needs data.calibration; data.eval adds accuracy.
batch_size: 1
stage:
  pruning:
    finetune:
      max_seconds: 120
cells:
  - {prune: 0}
  - {prune: 0.6, prune_method: "magnitude,global", recovery: "none,batchnorm,finetune"}
  - {prune: 0.5, prune_method: 2of4, recovery: "none,batchnorm,finetune"}
  - {prune: "0.3,0.6", prune_method: channels, recovery: "none,batchnorm,finetune"}
