"""The library's settings, read once from `OPWRIGHT_*` variables."""

import os
from functools import cache
from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "opwright"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPWRIGHT_", env_ignore_empty=True, use_attribute_docstrings=True)

    threads: int = Field(default_factory=_usable_cores, ge=1, le=256)
    """The most threads that one computation uses."""
    cache_dir: Path = Field(default_factory=_user_cache)
    """Where compiled kernels are kept. If it is not writable, they are compiled again at every start."""
    max_output_bytes: int = Field(default=2**31, ge=1)
    """The largest total size of one operator's outputs."""
    max_work: int = Field(default=10**12, ge=1)
    """The most elementary operations (window cells read, products summed) in one operator."""
    max_plans: int = Field(default=256, ge=1)
    """How many planned calls are remembered."""
    max_inflated_bytes: int = Field(default=2**32, ge=1)
    """The largest total size of the files in one zip or npz, once inflated."""
    max_archive_members: int = Field(default=20_000, ge=1)
    """The most files in one zip or npz."""


@cache
def settings() -> Settings:
    return Settings()
