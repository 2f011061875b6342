# @package stage.setup
_target_: pipeline.stages.setup.setup
