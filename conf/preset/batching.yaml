# @package _global_
# How latency and throughput scale with the batch size.
cells:
  - batch_size: 1,2,4,8,16,32,64
