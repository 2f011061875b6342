# @package stage.timing_audit
_target_: pipeline.stages.timing_audit.timing_audit
matmul_size: null  # 4096 on an accelerator; on a CPU, sized to take matmul_seconds
matmul_products: 20
matmul_seconds: 0.5
