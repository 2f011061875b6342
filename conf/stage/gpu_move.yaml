# @package stage.gpu_move
_target_: pipeline.stages.gpu_move.gpu_move
