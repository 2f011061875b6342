"""Building the models of `model=timm/NAME`."""

from typing import Any

import torch

from pipeline.core.errors import UserError, did_you_mean, import_extra, one_line
from pipeline.core.settings.groups import ModelKeys
from pipeline.models.hugging_face.source import ANSWER_WITHIN_S
from pipeline.workload.model_info import ImagePreprocessing, ModelInfo

PREFIX = "timm/"


def build(settings: ModelKeys, pretrained: bool) -> tuple[torch.nn.Module, ModelInfo]:
    """Return the timm model and its info. With `pretrained` it has its published weights, downloaded if need be."""
    timm = import_extra("timm", "timm")
    name = settings.model.removeprefix(PREFIX)
    tagged = timm.list_pretrained()
    if name not in tagged and name not in timm.list_models():
        options = [PREFIX + option for option in (tagged if "." in name else timm.list_models())]
        raise UserError(f"model={settings.model} is not a timm model.{did_you_mean(settings.model, options)}")
    arguments = dict(settings.model_args)
    if pretrained:
        config = timm.models.get_pretrained_cfg(name)
        if not (config and config.has_weights):
            raise UserError(f"timm has no pretrained weights for {name}. Give a checkpoint's path as weights.")
        if config.hf_hub_id and not config.custom_load:
            arguments["pretrained_cfg_overlay"] = {"file": _download(config.hf_hub_id)}
    try:
        model = timm.create_model(name, pretrained=pretrained, **arguments)
    except TypeError as error:
        raise UserError(f"model_args do not fit {settings.model}: {error}. Correct or drop them.") from None
    return model, info_of(model, settings.model_args)


def info_of(model: Any, model_args: dict[str, Any]) -> ModelInfo:
    """Return the input size and preprocessing that a timm model's own config gives."""
    config = model.pretrained_cfg
    channels, *sides = config["input_size"]
    if size := model_args.get("img_size"):
        sides = [size, size] if isinstance(size, int) else size
    preprocessing = ImagePreprocessing(
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        crop_fraction=config.get("crop_pct") or 0.875,
        interpolation=config.get("interpolation", "bicubic"),
        crop_mode=config.get("crop_mode") or "center",
        library="timm",
    )
    return ModelInfo(input_shape=(model_args.get("in_chans", channels), *sides), preprocessing=preprocessing)


def _download(repository: str) -> str:
    """Return the local path of the repository's weights, downloading them unless they are cached."""
    import huggingface_hub as hub

    file = "model.safetensors"
    cached = hub.try_to_load_from_cache(repository, file)
    if isinstance(cached, str):
        return cached
    try:
        # The download would retry for a long time, so first ask once.
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, file), timeout=ANSWER_WITHIN_S)
        return hub.hf_hub_download(repository, file)
    except Exception as error:
        raise UserError(
            f"The weights of {repository} could not be downloaded ({one_line(error)}). "
            f"Fetch its {file} elsewhere and give that path as weights."
        ) from None
