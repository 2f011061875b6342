# @package _global_
# Every runtime and precision. What this machine cannot run is skipped, with the reason.
batch_size: 1
cells:
  - {runtime: eager, precision: "default,tf32,fp16,bf16"}
  - {runtime: eager, channels_last: true}
  - {runtime: eager, precision: fp16, autocast: true}
  - {runtime: "compile,onnxruntime,tensorrt", precision: fp16, cuda_graph: true}
  - {runtime: "compile,cuda_graph", precision: "default,fp16"}
  - {runtime: onnxruntime, precision: "fp32,fp16,int8"}
  - {runtime: openvino, precision: "fp32,bf16,int8"}
  - {runtime: tensorrt, precision: "default,fp16,bf16,int8"}
  - {runtime: sparse, prune: 0.9}
  - {runtime: sparse, prune: 0.5, prune_method: 2of4, precision: fp16}
