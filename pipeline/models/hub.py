"""Asking Hugging Face's hub once, so that a model that is not there fails at once and is not retried for minutes."""

from pathlib import Path

from pipeline.core.errors import UserError, one_line

ANSWER_WITHIN_S = 10


def commit_of(name: str, revision: str | None) -> tuple[str, bool]:
    """Return the commit that the revision stands for, and whether it came from the local cache and not the hub."""
    import huggingface_hub as hub

    try:
        url = hub.hf_hub_url(name, "config.json", revision=revision)
        return str(hub.get_hf_file_metadata(url, timeout=ANSWER_WITHIN_S).commit_hash), False
    except hub.errors.HFValidationError:
        raise UserError(f"model=hf/{name} is neither a folder nor a name on the hub. Check the path.") from None
    except Exception as error:
        cached = hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(cached, str):
            return Path(cached).parent.name, True
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403, 404):
            wanted = f"at revision {revision} " if revision else ""
            raise UserError(
                f"model=hf/{name}: there is no such folder, and the hub has no such transformers model {wanted}that "
                "you may read. Check the name; for a private or gated model, set HF_TOKEN."
            ) from None
        raise UserError(
            f"model=hf/{name}: there is no such folder, and the hub cannot be reached ({one_line(error)}). "
            "Fetch the model elsewhere, and give its folder as hf/FOLDER."
        ) from None
