"""The service's settings, from `OPWRIGHT_*` variables. The library's own are in `opwright.core.settings`."""

import os
from pathlib import Path

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from opwright.core.settings import settings
from opwright.core.status import Code, refusal


def _user_data() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")) / "opwright"


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPWRIGHT_", env_ignore_empty=True, use_attribute_docstrings=True)

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    data_dir: Path = Field(default_factory=_user_data)
    """Where uploaded models are stored."""
    models: Path | None = None
    """A folder of models to serve, which is only read."""
    concurrency: int = Field(default_factory=lambda: max(4, settings().threads), ge=1)
    """How many requests are worked on at once. The rest wait."""
    max_body_bytes: int = Field(default=2**31, ge=1)
    """The largest request body."""
    max_json_bytes: int = Field(default=2**27, ge=1)
    """The largest JSON document, in a request or an answer."""
    max_parts: int = Field(default=1000, ge=1)
    """The most parts in a multipart body."""
    spare_buffer_bytes: int = Field(default=2**29, ge=0)
    """How much memory is kept between requests, so that the next need not fault it in."""

    def require_within(self, setting: str, amount: int, field: str, what: str) -> None:
        """`what` has a place for the amount."""
        if amount > (limit := getattr(self, setting)):
            message = f"{what.format(amount)}, above the limit of {limit} (OPWRIGHT_{setting.upper()})"
            raise refusal(setting, field, message, f"at most {limit}", amount, code=Code.LIMIT_EXCEEDED)
