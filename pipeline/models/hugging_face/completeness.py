"""Refusing a model whose files and layers do not match: one with random weights, or with weights that go unused."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pipeline.core.errors import UserError, some
from pipeline.models.hugging_face.source import Source
from pipeline.workload.model_info import TaskTraits

# Published checkpoints keep these buffers, poolers and heads of their pre-training, which no task reads.
_LEFT_FROM_TRAINING = re.compile(
    r"(^|\.)(pooler|position_ids|token_type_ids|inv_freq|masked_bias|attn\.bias|attention\.bias|num_batches_tracked"
    r"|mask_token|masked_spec_embed|cls|lm_head|mask_predictions|lm_predictions|predictions|sop_classifier"
    r"|vocab_transform|vocab_projector|vocab_layer_norm|quantizer|project_q|project_hid|discriminator_predictions)(\.|$)"
)
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".joblib")
# These are the model's own weights, copies of them for other libraries, and what a trainer saves in order to resume.
_EXPECTED_FILES = re.compile(
    r"((pytorch_|adapter_|openvino_|diffusion_pytorch_)?model([.-].*|_q.*|_fsdp.*)?|ggml.*|consolidated.*|training_args"
    r"|optimizer.*|scheduler.*|scaler|sampler.*|rng_state.*|random_states.*|trainer_state.*)\.\w+"
)


def check_nothing_is_random(model: Any, missing: Iterable[str], task: TaskTraits, name: str) -> None:
    """Raise UserError if a weight that the model reads is missing, since transformers fills those with noise.

    An image encoder that embeds loses its pooler instead, if the pooler's weights are missing.
    """
    has_unused_pooler = task.pools_to_a_vector and model.main_input_name != "pixel_values"
    weights = [key for key in sorted(missing) if not key.endswith("masked_spec_embed") and "pooler" not in key]
    if weights:
        raise UserError(
            f"model={name} has no weights for {some(weights)}, which would be random. "
            "Give a model that was saved whole, or a checkpoint as weights."
        )
    if not has_unused_pooler and any("pooler" in key for key in missing):
        if not task.pools_to_a_vector:
            raise UserError(f"model={name} has no weights for its pooler. Give a model that was saved whole.")
        model.pooler = None


def check_nothing_is_unused(model: Any, unexpected: Iterable[str], source: Source, name: str) -> None:
    """Raise UserError if the model's files hold weights that it would not use, such as a head beside its encoder."""
    in_files = [
        file
        for file in source.file_names()
        if Path(file).suffix.lower() in _WEIGHT_SUFFIXES and not _EXPECTED_FILES.fullmatch(file)
    ]
    unused = [*in_files, *sorted(key for key in unexpected if not _LEFT_FROM_TRAINING.search(key))]
    if unused:
        raise UserError(
            f"model={name} holds weights that a {type(model).__name__} would not use: {some(unused)}. If they are "
            "part of the model, such as its head, build the whole of it in model=file.py:callable. To measure it "
            "without them, name its task, as in task=embedding."
        )
