"""The head that is written out for CEM and MixCEM, against the family's own in PyTorch."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import onnx
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_export._graphs._head import _Explanation, head_graph
from conceptserve_export._graphs._mixture import mixture_of
from conceptserve_runtime import Schema
from conceptserve_runtime._onnx._sessions import cpu_session
from conceptserve_train._families._registry import FAMILIES, family_options

WIDTH = 6
OUTPUTS = ["logits", "concepts", "bottleneck", "class_probs", "contributions", "bypass"]


def random_family(name, concepts, **options):
    torch.manual_seed(0)
    schema = Schema.from_names(["a", "b", "c"], [f"c{index}" for index in range(concepts)])
    family = FAMILIES[name](schema, WIDTH, family_options(name, options)).eval()
    family.temperature.fill_(1.7)
    family.platt_scale.uniform_(1, 4)
    family.platt_bias.normal_()
    return family.requires_grad_(False)


@cache
def family_and_head(name, concepts, size):
    family = random_family(name, concepts, embedding_size=size)
    graph = head_graph(SimpleNamespace(family=family), None)
    onnx.checker.check_model(graph)
    return family, cpu_session(graph.SerializeToString(), 1)


@settings(max_examples=200)
@given(
    name=st.sampled_from(["mixcem", "cem"]),
    concepts=st.sampled_from([1, 7]),
    size=st.sampled_from([1, 4]),
    rows=st.integers(1, 5),
    corrected=st.sampled_from([0, 0.2, 1]),
    faded=st.sampled_from([None, 0, 0.2, 1]),
    seed=st.integers(0, 1000),
)
def test_it_gives_all_that_the_family_gives(name, concepts, size, rows, corrected, faded, seed):
    family, head = family_and_head(name, concepts, size)
    torch.manual_seed(seed)
    h, (first, second, values, scale) = 3 * torch.randn(rows, WIDTH), torch.rand(4, rows, concepts)
    mask, optional = (first < corrected).float(), {}
    if faded is not None and name == "mixcem":
        optional["residual_scale"] = torch.where(second < faded, scale.round(decimals=1), 1)

    p, context = mixture_of(family).encode(h)
    feed = {"concept_probs": p, "context": context, "mask": mask, "values": values, **optional}
    feed = {key: value.numpy() for key, value in feed.items()} | {"explain": np.array(True)}
    actual = dict(zip(OUTPUTS, head.run(OUTPUTS, feed), strict=True))

    own = (*family.encode(h), mask, values)
    expected = family.head(*own, **optional)
    expected["class_probs"] = expected["logits"].softmax(dim=1)
    explanation = _Explanation(family, *own[:2])
    scales = [optional.get(key, torch.ones_like(p)) for key in family.optional_inputs]
    expected["contributions"], expected["bypass"] = explanation(*own, *scales)
    for output in OUTPUTS:
        np.testing.assert_allclose(actual[output], expected[output], atol=2e-5, err_msg=output)


def test_a_family_whose_head_does_more_keeps_its_own():
    names = ["mixcem", "cem", "intcem", "cbm"]
    assert [name for name in names if mixture_of(random_family(name, 3))] == ["mixcem", "cem"]
