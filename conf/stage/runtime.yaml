# @package stage.runtime
_target_: pipeline.stages.runtime.runtime
