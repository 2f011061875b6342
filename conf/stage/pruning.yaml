# @package stage.pruning
_target_: pipeline.stages.pruning.pruning
