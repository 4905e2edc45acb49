"""The opaque `state` that carries the encoder's work from Predict to Intervene.

Version 2, little-endian:

    "CSST", version u8, signed u8, model id 16 B, prediction id 16 B, input digest 32 B,
    name length u16, output count u8, the model's name,
    per encoder output: name length u8, value count u32, its name, float32 values,
    case id length u16, the case id,
    32 B over all that precedes: SHA-256, or HMAC-SHA-256 if signed.

Version 1 lacks the case id and its length. A state with no case id is written so, since replicas
that know only that version can then read it.
"""

import hashlib
import hmac
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from conceptserve_runtime._common import InvalidInputError, PreconditionError, Row

STATE_VERSION = 2
_VERSION_WITHOUT_CASE = 1

_MAGIC = b"CSST"
_HEADER = struct.Struct("<4sB?16s16s32sHB")
_OUTPUT = struct.Struct("<BI")
_CASE = struct.Struct("<H")
_SEAL_BYTES = 32


@dataclass(slots=True)
class Encoded:
    """One input after the encoder. As sensitive as the input, so its repr hides the values."""

    model_name: str
    model_id: str
    prediction_id: str
    input_digest: str
    outputs: Mapping[str, Row] = field(repr=False)
    #: The caller's own name for the case, if it gave one.
    case_id: str = field(default="", repr=False)


def pack_state(encoded: Encoded, keys: Sequence[bytes] = ()) -> bytes:
    """Serialises `encoded`, signed with the first key if there is one."""
    name = encoded.model_name.encode()
    ids = map(bytes.fromhex, (encoded.model_id, encoded.prediction_id, encoded.input_digest))
    version = STATE_VERSION if encoded.case_id else _VERSION_WITHOUT_CASE
    parts = [_HEADER.pack(_MAGIC, version, bool(keys), *ids, len(name), len(encoded.outputs)), name]
    for output, values in encoded.outputs.items():
        label = output.encode()
        parts += [_OUTPUT.pack(len(label), len(values)), label, values.tobytes()]
    if encoded.case_id:
        case = encoded.case_id.encode()
        parts += [_CASE.pack(len(case)), case]
    body = b"".join(parts)
    return body + _seal(body, keys[0] if keys else None)


def unpack_state(state: bytes, keys: Sequence[bytes] = ()) -> Encoded:
    """Verifies and reads a state. With keys, it must be signed by one of them."""
    if not state:
        raise damaged_state("it is empty")
    if len(state) < _HEADER.size + _SEAL_BYTES or not state.startswith(_MAGIC):
        raise damaged_state("it is cut short, or is not a state")
    _, version, signed, model_id, prediction_id, digest, length, count = _HEADER.unpack_from(state)
    body = memoryview(state)[:-_SEAL_BYTES]
    _verify(body, state[-_SEAL_BYTES:], signed, keys)
    if not _VERSION_WITHOUT_CASE <= version <= STATE_VERSION:
        raise PreconditionError(
            f"The state has format {version}, and this release reads up to {STATE_VERSION}. "
            "Call Predict again.",
            reason="STATE_VERSION_UNSUPPORTED",
            field="state",
        )

    try:
        end = _HEADER.size + length
        name, outputs, case_id = state[_HEADER.size : end].decode(), {}, ""
        for _ in range(count):
            length, size = _OUTPUT.unpack_from(body, end)
            start = end + _OUTPUT.size + length
            end = start + 4 * size
            outputs[state[start - length : start].decode()] = body[start:end].cast("f")
        if version != _VERSION_WITHOUT_CASE:
            start = end + _CASE.size
            end = start + _CASE.unpack_from(body, end)[0]
            case_id = state[start:end].decode()
        if end > len(body):
            raise ValueError
    except (struct.error, ValueError, TypeError):
        raise damaged_state("its parts do not fit together") from None
    return Encoded(name, model_id.hex(), prediction_id.hex(), digest.hex(), outputs, case_id)


def damaged_state(cause: str) -> InvalidInputError:
    """Makes the error for a state that cannot be read."""
    return InvalidInputError(
        f"The state is damaged: {cause}. Send the `state` that Predict returned, unchanged.",
        reason="STATE_DAMAGED",
        field="state",
    )


def _seal(body: bytes | memoryview, key: bytes | None) -> bytes:
    return hashlib.sha256(body).digest() if key is None else hmac.digest(key, body, "sha256")


def _verify(body: memoryview, seal: bytes, signed: bool, keys: Sequence[bytes]) -> None:
    if not keys and not signed:
        if _seal(body, None) != seal:
            raise damaged_state("its checksum does not match")
    elif not any(hmac.compare_digest(_seal(body, key), seal) for key in keys):
        raise InvalidInputError(
            "The state is damaged, or was not signed with a key that this server holds. "
            "Call Predict again.",
            reason="STATE_SIGNATURE_INVALID",
            field="state",
        )
