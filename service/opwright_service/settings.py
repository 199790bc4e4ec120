"""The service's settings, from `OPWRIGHT_*` variables. The library's own are in `opwright.core.settings`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from opwright.core import deadline
from opwright.core.settings import settings
from opwright.core.status import Code, OpwrightError, refusal

LONG_RUN = 5
"""How many runs' time it may take to load, explain or compare a model."""


def _user_data() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")) / "opwright"


def _memory_share(divisor: int, most: int) -> Any:
    return Field(default_factory=lambda: min(settings().memory_bytes // divisor, most), ge=1)


def listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPWRIGHT_", env_ignore_empty=True, use_attribute_docstrings=True)

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    workers: int = Field(default=1, ge=1, le=256)
    """How many processes answer. They divide the cores and the memory."""
    api_keys: SecretStr = SecretStr("")
    """Keys that may do everything, parted by commas."""
    read_keys: SecretStr = SecretStr("")
    """Keys that may compute, but not change models."""
    allow_open: bool = False
    """Whether the service may listen beyond loopback without keys."""
    allowed_hosts: str = ""
    """Names in the Host header that mean this service, beside loopback's."""
    cors_origins: str = ""
    """The web front ends that may call the service, such as https://app.example.org."""
    log_requests: bool = True
    """Whether each request gets a line in the log."""
    data_dir: Path = Field(default_factory=_user_data)
    """Where uploaded models are stored."""
    models: Path | None = None
    """A folder of models to serve, which is only read."""
    concurrency: int = Field(default_factory=lambda: max(4, settings().threads), ge=1)
    """How many large requests are worked on at once; small ones get four times as many threads. The rest wait."""
    max_body_bytes: int = _memory_share(3, 2**31)
    """The largest request body."""
    max_json_bytes: int = _memory_share(64, 2**27)
    """The largest JSON document, in a request or an answer."""
    max_header_bytes: int = Field(default=1 << 20, ge=1 << 10)
    """How much of a request's line and headers is read before giving up on their end."""
    max_parts: int = Field(default=1000, ge=1)
    """The most parts in a multipart body."""
    max_cases: int = Field(default=10_000, ge=1)
    """The most test cases in one answer."""
    max_models: int = Field(default=1000, ge=0)
    """The most models in the store."""
    max_run_seconds: float = Field(default=60, gt=0)
    """The longest that one run of a model may take."""
    max_queue: int = Field(default=1024, ge=0)
    """The most requests that wait for a thread or for memory."""
    max_queue_seconds: float = Field(default=120, gt=0, le=86400)
    """The longest that one waits."""
    max_bytes_in_flight: int = _memory_share(8, 2**32)
    """What large bodies and answers may hold together. Further uploads wait; the oldest always goes on."""
    max_working_bytes: int = _memory_share(4, 2**40)
    """What running computations may take together. Further ones wait, and a larger one runs alone."""
    max_idle_seconds: float = Field(default=30, gt=0, le=86400)
    """The longest pause in an upload, or in reading an answer."""
    spare_buffer_bytes: int = Field(default_factory=lambda: min(settings().memory_bytes // 8, 2**29), ge=0)
    """How much memory is kept between requests, so that the next need not fault it in."""

    @property
    def has_keys(self) -> bool:
        return bool(listed(self.api_keys.get_secret_value()) or listed(self.read_keys.get_secret_value()))

    @property
    def origins(self) -> list[str]:
        return [origin.lower().rstrip("/") for origin in listed(self.cors_origins)]

    @contextmanager
    def time_limit(self, runs: int = 1) -> Iterator[None]:
        try:
            with deadline.time_limit(runs * self.max_run_seconds):
                yield
        except OpwrightError as error:
            if not any(violation.rule == "time_limit" for violation in error.status.violations):
                raise
            message = f"{error} (OPWRIGHT_MAX_RUN_SECONDS)"
            raise refusal("time_limit", "inputs", message, code=Code.LIMIT_EXCEEDED) from None

    def require_json_answer_within(self, nbytes: int) -> None:
        self.require_within("max_json_bytes", nbytes, "outputs", "as JSON the outputs would take about {} bytes")

    def require_within(self, setting: str, amount: int, field: str, what: str) -> None:
        """`what` has a place for the amount."""
        if amount > (limit := getattr(self, setting)):
            message = f"{what.format(amount)}, above the limit of {limit} (OPWRIGHT_{setting.upper()})"
            raise refusal(setting, field, message, f"at most {limit}", amount, code=Code.LIMIT_EXCEEDED)
