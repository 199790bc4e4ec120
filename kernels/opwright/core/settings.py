"""The library's settings, read once from `OPWRIGHT_*` variables."""

import os
from functools import cache
from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from opwright.core.quota import usable_cores, usable_memory


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "opwright"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPWRIGHT_", env_ignore_empty=True, use_attribute_docstrings=True)

    threads: int = Field(default_factory=lambda: min(usable_cores(), 256), ge=1, le=256)
    """The most threads that one computation uses."""
    memory_bytes: int = Field(default_factory=usable_memory, ge=1 << 20)
    """The memory from which the default limits follow."""
    cache_dir: Path = Field(default_factory=_user_cache)
    """Where compiled kernels are kept. If it is not writable, they are compiled again at every start."""
    precompiled_dir: Path | None = None
    """A folder that `opwright warm` filled. Kernels that the cache lacks are looked for here; it is never written."""
    opencl_device: str = ""
    """Part of the name of the OpenCL device or platform to use. Left out: the first GPU, or else the first device."""
    batch_window_ms: float | None = Field(default=None, ge=0, le=1000)
    """How long a single item for a model on opencl waits for others to join it. Left out, nothing is batched."""
    max_output_bytes: int = Field(default_factory=lambda known: min(2**31, known["memory_bytes"] // 3), ge=1)
    """The largest total size of one operator's outputs."""
    max_work: int = Field(default=10**12, ge=1)
    """The most elementary operations (window cells read, products summed) in one operator."""
    max_plans: int = Field(default=256, ge=1)
    """How many planned calls are remembered."""
    max_inflated_bytes: int = Field(default_factory=lambda known: min(2**32, known["memory_bytes"] // 3), ge=1)
    """The largest total size of the files in one zip or npz, once inflated."""
    max_archive_members: int = Field(default=20_000, ge=1)
    """The most files in one zip or npz."""
    max_graph_nodes: int = Field(default=20_000, ge=1)
    """The most nodes in a model."""
    max_json_depth: int = Field(default=64, ge=16, le=256)
    """How deep a JSON document may be nested."""


@cache
def settings() -> Settings:
    return Settings()
