"""Every setting of the server, from flags or the environment."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from conceptserve_runtime._bundle import describe_invalid
from conceptserve_runtime._errors import InvalidInputError, suggestion

# Kubernetes sets CONCEPTSERVE_PORT and the like for a service of that name, so not that prefix.
ENV_PREFIX = "CONCEPTSERVE_SERVE_"


class Settings(BaseSettings):
    """How to serve. What is not given is read from `CONCEPTSERVE_SERVE_<NAME>`, if that is set."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, extra="forbid", frozen=True, hide_input_in_errors=True
    )

    #: The address that gRPC and /metrics listen on.
    host: str = Field(default="127.0.0.1", min_length=1)
    #: For both ports, 0 picks a free one, which the log then gives.
    port: int = Field(default=50051, ge=0, le=65535)
    metrics_port: int = Field(default=9464, ge=0, le=65535)
    #: Where encoders run. "auto" takes CUDA if it works; "cuda" stops if it does not.
    device: Literal["auto", "cpu", "cuda"] = "auto"
    #: Processes that share the port and the cores. Each loads every model.
    workers: int = Field(default=1, ge=1, le=256)
    #: Threads in one encoder run. 1, with a run on each core, gives the most answers a second;
    #: more make a lone request quicker.
    encoder_threads: int = Field(default=1, ge=1, le=256)
    #: The most inputs in one encoder run. Unset: 8 on a CPU, where a larger batch only adds
    #: latency, and 32 on a GPU.
    max_batch_size: int | None = Field(default=None, ge=1)
    #: The largest request: one file, or a whole batch.
    max_request_bytes: int = Field(default=64 << 20, ge=1, le=1 << 30)
    #: The largest picture, judged from its header.
    max_pixels: int = Field(default=100_000_000, ge=1)
    #: The most corrections in one request.
    max_corrections: int = Field(default=10_000, ge=1)
    #: The most inputs in one BatchPredict.
    max_batch_items: int = Field(default=256, ge=1)
    #: The most messages of one Review stream that are worked on at once; the rest wait unread.
    max_stream_in_flight: int = Field(default=64, ge=1)
    #: A reply whose label is less probable than this is flagged `low_confidence`.
    min_confidence: float = Field(default=0, ge=0, le=1)
    #: A SQLite file for confirmed corrections, made if it is missing. Unset: nothing is kept.
    memory: Path | None = None
    #: How close, as a cosine, an input must be to a remembered one for it to be suggested.
    memory_similarity: float = Field(default=0.8, ge=-1, le=1)
    #: How long the calls in flight get to finish after SIGTERM.
    drain_seconds: float = Field(default=20, ge=0, le=3600)
    #: Signs states, so that a caller cannot make or alter one. Give all replicas the same key.
    state_key: SecretStr | None = Field(default=None, min_length=16)


def read_settings(**flags: Any) -> Settings:
    """The environment's settings, overridden by the flags that are not None."""
    known = [ENV_PREFIX + name.upper() for name in Settings.model_fields]
    for variable in map(str.upper, os.environ):
        if variable.startswith(ENV_PREFIX) and variable not in known:
            raise InvalidInputError(
                f"{variable} is not a setting. {suggestion(variable, known)}",
                reason="INVALID_SETTING",
            )
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise InvalidInputError(f"{describe_invalid(error)}.", reason="INVALID_SETTING") from None
