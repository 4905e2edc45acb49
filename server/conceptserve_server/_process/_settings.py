"""Every setting of the server, from flags, the environment or a file."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, InitSettingsSource, SettingsConfigDict

from conceptserve_runtime._common import InvalidInputError, describe_invalid, suggestion
from ._hardware import automatic_workers

# Kubernetes sets CONCEPTSERVE_PORT and the like for a service of that name, so not that prefix.
ENV_PREFIX = "CONCEPTSERVE_SERVE_"
SAVE_AS_UTF8 = "Save it as UTF-8; Windows PowerShell writes UTF-16 unless given `-Encoding utf8`"
_ORIGIN = re.compile(r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d+)?", re.ASCII)


class Settings(BaseSettings):
    """The server's settings. One that is not given is read from `CONCEPTSERVE_SERVE_<NAME>`.

    Raises:
        pydantic.ValidationError: A setting is unknown or out of range, or two do not go together.
    """

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, extra="forbid", frozen=True, hide_input_in_errors=True
    )

    host: str = Field(default="127.0.0.1", min_length=1)
    """The address that gRPC, HTTP and /metrics listen on."""
    port: int = Field(default=50051, ge=0, le=65535)
    """For every port, 0 picks a free one, which the log then gives."""
    metrics_port: int = Field(default=9464, ge=0, le=65535)
    http_port: int | None = Field(default=None, ge=0, le=65535)
    """Serves the API as JSON over HTTP too, and the review desk. Unset: it does not."""
    http_origins: str = ""
    """Other sites whose pages may call it, with commas between: "https://lab.example.org"."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where encoders run. "auto" takes CUDA if it works; "cuda" stops if it does not."""
    workers: int = Field(default=1, ge=1, le=256)
    """Processes that share the port and the cores. Each loads every model.
    "auto" is one for each GPU, or else for each core."""
    gpu_memory_limit_mb: int | None = Field(default=None, ge=1)
    """The most GPU memory that one model's encoder may take in one worker."""
    cuda_graphs: bool = False
    """On a GPU, replays each batch size as a CUDA graph, if that passes the self-test."""
    tensorrt: bool = False
    """On a GPU, runs the encoder with TensorRT, if that passes the self-test."""
    tensorrt_cache: Path | None = None
    """The folder for TensorRT's engines, which are slow to build. Unset: in the user's cache."""
    encoder_threads: int = Field(default=1, ge=1, le=256)
    """Threads in one encoder run. 1, with a run on each core, gives the most answers a second;
    more make a lone request quicker."""
    max_batch_size: int | None = Field(default=None, ge=1)
    """The most inputs in one encoder run. Unset: 8 on a CPU, where a larger batch only adds
    latency, and 32 on a GPU."""
    max_request_bytes: int = Field(default=64 << 20, ge=1, le=1 << 30)
    """The largest request: one file, or a whole batch."""
    max_pixels: int = Field(default=100_000_000, ge=1)
    """The largest picture, judged from its header."""
    max_corrections: int = Field(default=10_000, ge=1)
    """The most corrections in one request."""
    max_batch_items: int = Field(default=256, ge=1)
    """The most inputs in one BatchPredict."""
    max_stream_in_flight: int = Field(default=64, ge=1)
    """The most messages of one Review stream that are worked on at once; the rest wait unread."""
    min_confidence: float = Field(default=0, ge=0, le=1)
    """A reply whose label is less probable than this is flagged `low_confidence`."""
    memory: Path | None = None
    """A SQLite file for confirmed corrections, made if it is missing. Unset: nothing is kept.
    With `cases`, its entries are copied into that store, which then holds the memory."""
    memory_similarity: float = Field(default=0.8, ge=-1, le=1)
    """How close, as a cosine, an input must be to a remembered one for it to be suggested."""
    cases: SecretStr | None = Field(default=None, min_length=1)
    """The case store: "sqlite:///cases.db", or "postgresql://USER:PASSWORD@HOST/DATABASE"."""
    case_retention_days: float | None = Field(default=None, gt=0, le=100_000)
    """How long any case, and any entry of the store's memory, is kept. Unset: until erased."""
    open_case_retention_days: float = Field(default=30, gt=0, le=100_000)
    """How long a case that no one has confirmed is kept."""
    max_unstored_bytes: int = Field(default=256 << 20, ge=1)
    """The answered cases that one worker holds while the database is down. More are not stored."""
    drain_seconds: float = Field(default=20, ge=0, le=3600)
    """How long the calls in flight get to finish after SIGTERM."""
    state_key: SecretStr | None = Field(default=None, min_length=16)
    """Signs states, so that a caller cannot make or alter one. Give all replicas the same key."""
    state_keys_file: Path | None = None
    """In place of `state_key`: a file of keys, one a line. The first signs, and all verify."""

    max_queued_requests: int = Field(default=256, ge=1)
    """The inputs that one worker holds, waiting or running. More are refused at once."""
    max_queued_other_requests: int = Field(default=4096, ge=1)
    """The same for corrections and all other calls, which have a queue of their own."""
    max_queued_bytes: int = Field(default=256 << 20, ge=1)
    """The bytes of the requests in each of those two queues. Those still arriving count too."""
    max_decoded_bytes: int = Field(default=512 << 20, ge=1)
    """The decoded size of the large pictures that one worker decodes at once. The rest wait."""
    stall_seconds: float = Field(default=10, gt=0, le=3600)
    """How long an upload may make no progress, and a call may wait for its turn to upload, for
    the audit log, for the memory or for the case store."""

    poll_seconds: float = Field(default=2, gt=0, le=3600)
    """How often the folder of models and the files of keys are looked at."""
    max_versions: int = Field(default=3, ge=1)
    """How many of a model's newest working versions are served."""
    retire_seconds: float = Field(default=900, ge=0)
    """How long a version that is no longer served still answers for its states."""
    shadow_share: float = Field(default=0.2, ge=0, le=1)
    """The share of a model's inputs that its shadow, in a folder VERSION.shadow, is given."""

    tls_cert: Path | None = None
    """PEM files: the server's certificate chain and its private key."""
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    """A PEM file of authorities. Callers then need a certificate from one of them."""
    api_keys_file: Path | None = None
    """A file with a line "NAME KEY" or "NAME KEY ROLE" for each caller."""
    rate_limit: float | None = Field(default=None, gt=0)
    """The requests a second that one caller may send to one worker."""
    allow_unauthenticated: bool = False
    """Lets `host` reach beyond loopback with neither API keys nor client certificates."""

    audit_log: Path | None = None
    """A file that gets a record of every answer, before the answer is sent."""
    audit_key: SecretStr | None = Field(default=None, min_length=16)
    """Seals the records, so that only who has this key can rewrite the log unnoticed."""
    audit_keys_file: Path | None = None
    """A file of such keys, one a line. The first seals; all verify, and so does `audit_key`."""

    log_format: Literal["text", "json"] = "text"
    log_requests: bool = False
    """Logs a line for every call."""
    traces_endpoint: str | None = Field(default=None, pattern="^https?://")
    """Where to send traces, as OTLP over HTTP: "http://localhost:4318/v1/traces"."""

    @model_validator(mode="before")
    @classmethod
    def _count_workers(cls, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("workers") == "auto":
            return given | {"workers": automatic_workers(given.get("device", "auto"))}
        return given

    @field_validator("http_origins")
    @classmethod
    def _check_origins(cls, given: str) -> str:
        origins = [each.rstrip("/") for each in given.lower().replace(",", " ").split()]
        if not all(map(_ORIGIN.fullmatch, origins)):
            raise ValueError("give each site as https://NAME or https://NAME:PORT, with no path")
        return ",".join(origins)

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("`tls_cert` and `tls_key` go together")
        if self.tls_client_ca and not self.tls_cert:
            raise ValueError("`tls_client_ca` needs `tls_cert` and `tls_key`")
        if self.state_key and self.state_keys_file:
            raise ValueError("give `state_key` or `state_keys_file`, not both")
        if self.case_retention_days and not self.cases:
            raise ValueError("`case_retention_days` needs `cases`")
        if self.rate_limit and not self.authenticates:
            raise ValueError("`rate_limit` needs `api_keys_file` or `tls_client_ca`")
        return self

    @property
    def authenticates(self) -> bool:
        """Whether a caller has to prove who it is."""
        return bool(self.api_keys_file or self.tls_client_ca)


def read_settings(config: Path | None = None, /, **flags: Any) -> Settings:
    """Reads the settings. The flags override the environment, which overrides the TOML file."""
    variables = {name.upper() for name in os.environ if name.upper().startswith(ENV_PREFIX)}
    _require_known(variables, [ENV_PREFIX + name.upper() for name in Settings.model_fields])
    filed = _read_config(config) if config else {}
    _require_known({*filed, *flags}, list(Settings.model_fields))

    class WithFile(Settings):
        @classmethod
        def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
            from_file = InitSettingsSource(cls, filed)
            return sources["init_settings"], sources["env_settings"], from_file

    try:
        read = WithFile(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise _invalid(f"{describe_invalid(error)}.") from None
    return Settings.model_construct(**dict(read))  # A worker is sent these, so no local class.


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise _invalid(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise _invalid(f"{path} is not UTF-8 text. {SAVE_AS_UTF8}.") from None
    except ValueError as error:
        raise _invalid(f"{path} is not valid TOML: {error}.") from None


def _require_known(names: set[str], known: list[str]) -> None:
    if unknown := names.difference(known):
        name = min(unknown)
        raise _invalid(f"{name} is not a setting. {suggestion(name, known)}".rstrip())


def _invalid(message: str) -> InvalidInputError:
    return InvalidInputError(message, reason="INVALID_SETTING")
