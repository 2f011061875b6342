# @package stage.timing_audit
_target_: pipeline.stages.timing_audit.timing_audit
