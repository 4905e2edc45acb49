import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_runtime import ConceptError, ConceptModel
from tests.support.bundles import picture

VALUES = [None, True, -1, 0, 3, 10**12, 0.5, "", "x", "../x", [], ["x"], [[]], {}, {"x": 1}]


def places(node):
    """Every (container, key) in a JSON document."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


@pytest.fixture(scope="module")
def copy(image_bundle, tmp_path_factory):
    return shutil.copytree(image_bundle, tmp_path_factory.mktemp("damaged") / "cells")


@settings(derandomize=True, max_examples=200)
@given(st.data())
def test_a_changed_manifest_gives_an_answer_or_a_clear_error(image_bundle, copy, data):
    manifest = json.loads((image_bundle / "manifest.json").read_text())
    container, key = data.draw(st.sampled_from(list(places(manifest))))
    if data.draw(st.booleans()):
        container[key] = data.draw(st.sampled_from(VALUES))
    else:
        del container[key]
    (copy / "manifest.json").write_text(json.dumps(manifest))
    try:
        total = sum(ConceptModel(copy, device="cpu").predict(picture()).probabilities.values())
    except ConceptError as error:
        outcome = error.code
    else:
        outcome = round(total, 4)
    assert outcome in (1, "FAILED_PRECONDITION")
