"""Downloading from the Hugging Face hub. The token is huggingface_hub's business, and stays on the controller."""

from __future__ import annotations

from pathlib import Path

from ...module_utils._core.errors import DeployError
from ...module_utils._weights.model import MASK_EMBEDDING, UNWANTED

_DRAFTER_FILES = ["*.safetensors", "model.safetensors.index.json", "config.json", MASK_EMBEDDING]


def download(kind: str, repo: str, cached_only: bool) -> Path | None:
    """Return the model's folder in the controller's cache; None if it is not there and may not be fetched."""
    # Imported here: it takes a good part of a second, and most runs never need it.
    import huggingface_hub
    from huggingface_hub import errors
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        folder = huggingface_hub.snapshot_download(
            repo,
            allow_patterns=_DRAFTER_FILES if kind == "drafter" else None,
            ignore_patterns=None if kind == "drafter" else list(UNWANTED),
            local_files_only=cached_only,
        )
    except errors.GatedRepoError as error:
        raise DeployError(
            f"The hub repository {repo} is gated. Accept its terms and run `hf auth login` on the controller, "
            f"or set dflash_{kind} to a copy of the files."
        ) from error
    except Exception as error:
        if cached_only:
            return None
        reason = "the hub has no such repository" if isinstance(error, errors.RepositoryNotFoundError) else None
        reason = reason or f"the hub did not provide it ({str(error).strip().splitlines()[0]})"
        raise DeployError(f"{repo} is no path on the controller, and {reason}. Correct dflash_{kind}.") from error
    return Path(folder)
