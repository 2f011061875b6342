# @package stage.batching
_target_: pipeline.stages.batching.batching
