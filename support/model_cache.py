"""Where downloaded and built models are kept: OPWRIGHT_MODEL_CACHE, or else ~/.cache/opwright-models."""

import os
from pathlib import Path

MODEL_CACHE = Path(os.environ.get("OPWRIGHT_MODEL_CACHE") or Path.home() / ".cache" / "opwright-models")


def from_hub(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))
