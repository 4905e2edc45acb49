"""Who is calling, and whether they may do so now."""

import hashlib
import hmac
import time

from conceptserve_runtime._common import ConceptError
from conceptserve_server._call import Call, RetryableError
from conceptserve_server._process import Settings
from ._key_files import SHORTEST_KEY, WatchedFiles, numbered_lines, require_narrow_text, unmarked

# Each may do all that those before it may.
_ROLES = ("caller", "reviewer", "administrator")
# The RPCs that need more than the first role.
_LEAST_ROLE = {
    **dict.fromkeys(("ConfirmCase", "GetCase", "ListCases"), "reviewer"),
    **dict.fromkeys(("Remember", "ListMemoryEntries"), "reviewer"),
    **dict.fromkeys(("EraseCase", "DeleteMemoryEntry"), "administrator"),
}
# Switching the case store on must not open other callers' patients to keys that were made before.
_ONLY_WITH_A_ROLE = ("ListCases", "EraseCase")


class UnauthenticatedError(ConceptError):
    """The caller did not prove who it is."""

    code = "UNAUTHENTICATED"


class PermissionDeniedError(ConceptError):
    """The caller's role does not allow the call."""

    code, reason = "PERMISSION_DENIED", "ROLE_TOO_LOW"


def may_call(role: str | None, rpc: str) -> bool:
    """Whether a key's role, which may be empty, allows the RPC. None is a server without keys."""
    if not role:
        return role is None or rpc not in _ONLY_WITH_A_ROLE
    return _ROLES.index(role) >= _ROLES.index(_LEAST_ROLE.get(rpc, _ROLES[0]))


class AccessControl:
    """Authenticates callers, by API key or else by certificate, and holds each to its rate."""

    def __init__(self, settings: Settings) -> None:
        path = settings.api_keys_file
        self.keys = WatchedFiles(_parse_api_keys, path) if path else None
        self._rate = settings.rate_limit
        # By caller: when its allowance will be whole again.
        self._paid_until: dict[str, float] = {}

    def admit(self, call: Call) -> None:
        """Sets `call.caller`, or raises. Every message of a stream comes here, so a key can end."""
        if self.keys:
            call.caller, call.role = _owner(call, self.keys.value)
        else:
            call.caller = call.peer.certified_name()
        if not may_call(call.role, call.rpc):
            raise PermissionDeniedError(
                f"{call.rpc} needs the role {_LEAST_ROLE[call.rpc]}, and the key of "
                f"{call.caller!r} has {f'the role {call.role}' if call.role else 'none'}.",
                metadata={"role": call.role or "", "needed": _LEAST_ROLE[call.rpc]},
            )
        if self._rate:
            # A second's worth may come at once.
            wait = self._paid_until.get(call.caller, 0) - time.monotonic() - 1
            if wait >= 0:
                raise RetryableError(
                    f"{call.caller!r} is over its limit of {self._rate:g} requests a second.",
                    "RESOURCE_EXHAUSTED",
                    wait + 1 / self._rate,
                    reason="RATE_LIMITED",
                )
            self.charge(call.caller, 1)

    def charge(self, caller: str, requests: int) -> None:
        """Counts requests against the caller's rate."""
        if self._rate:
            since = max(self._paid_until.get(caller, 0), time.monotonic())
            self._paid_until[caller] = since + requests / self._rate


def _owner(call: Call, names: dict[bytes, tuple[str, str]]) -> tuple[str, str]:
    scheme, _, key = call.peer.header("authorization").partition(" ")
    if scheme.lower() != "bearer" or not key:
        raise UnauthenticatedError(
            "This server needs an API key, as the metadata `authorization: Bearer KEY`.",
            reason="API_KEY_MISSING",
        )
    # Digests of one length, and every one compared: the time tells nothing about any key.
    given, owner = hashlib.sha256(key.strip().encode(errors="replace")).digest(), None
    for digest, name in names.items():
        if hmac.compare_digest(digest, given):
            owner = name
    if not owner:
        raise UnauthenticatedError("The API key is not valid.", reason="API_KEY_INVALID")
    return owner


def _parse_api_keys(content: bytes) -> dict[bytes, tuple[str, str]]:
    """Each key's digest, with its caller's name and role. A file with no key lets no one in."""
    require_narrow_text(content)
    names: dict[bytes, tuple[str, str]] = {}
    for number, line in numbered_lines(content):
        words = unmarked(line).split()
        if len(words) not in (2, 3) or len(words[1]) < SHORTEST_KEY or not words[1].isascii():
            raise ValueError(
                f"line {number} is not a name and a key of {SHORTEST_KEY} or more ASCII characters"
            )
        role = b"".join(words[2:]).decode(errors="replace").lower()
        if role and role not in _ROLES:
            raise ValueError(
                f"line {number} has a third word that is not a role ({', '.join(_ROLES)})"
            )
        if (digest := hashlib.sha256(words[1]).digest()) in names:
            raise ValueError(f"line {number} repeats a key")
        names[digest] = words[0].decode(errors="replace"), role
    return names
