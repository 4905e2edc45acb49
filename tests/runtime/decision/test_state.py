import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conceptserve_runtime import ConceptError
from conceptserve_runtime._decision._state import Encoded, pack_state, unpack_state

arrays = st.lists(st.floats(width=32), max_size=8).map(lambda values: np.array(values, np.float32))
encodings = st.builds(
    Encoded,
    model_name=st.text(min_size=1, max_size=200),
    model_id=st.just("ab" * 16),
    prediction_id=st.uuids().map(lambda id_: id_.hex),
    input_digest=st.just("cd" * 32),
    outputs=st.dictionaries(st.sampled_from(["concept_probs", "context", "embedding"]), arrays),
    case_id=st.just("") | st.text(max_size=200),
)
keyrings = st.sampled_from([(), (b"key",)])


@given(encodings, keyrings)
def test_a_state_comes_back_bit_for_bit(encoded, keys):
    back = unpack_state(pack_state(encoded, keys), keys)
    assert (repr(back), back.case_id) == (repr(encoded), encoded.case_id)
    assert {name: values.tobytes() for name, values in back.outputs.items()} == {
        name: values.tobytes() for name, values in encoded.outputs.items()
    }


@given(encodings, keyrings, st.data())
def test_any_changed_byte_or_cut_is_refused(encoded, keys, data):
    state = pack_state(encoded, keys)
    at = data.draw(st.integers(0, len(state) - 1))
    changed = state[:at] + bytes([state[at] ^ data.draw(st.integers(1, 255))]) + state[at + 1 :]
    for damaged in (changed, state[:at], state + b"\0"):
        with pytest.raises(ConceptError, match="damaged"):
            unpack_state(damaged, keys)


def test_a_signed_state_needs_one_of_the_keys():
    state = pack_state(Encoded("cells", "ab" * 16, "ab" * 16, "cd" * 32, {}), [b"old"])
    assert unpack_state(state, [b"new", b"old"]).model_name == "cells"
    for keys in ([], [b"new"]):
        with pytest.raises(ConceptError, match="not signed with a key"):
            unpack_state(state, keys)


@given(encodings)
def test_only_a_state_with_a_case_id_needs_the_second_format(encoded):
    assert pack_state(encoded)[4] == (2 if encoded.case_id else 1)


def test_a_newer_format_says_to_predict_again(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("conceptserve_runtime._decision._state.STATE_VERSION", 3)
        state = pack_state(Encoded("cells", "ab" * 16, "ab" * 16, "cd" * 32, {}, "A"))
    with pytest.raises(ConceptError, match="has format 3"):
        unpack_state(state)
