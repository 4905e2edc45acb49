"""The ways of turning encodings and corrections into class scores."""

from collections.abc import Callable

from conceptserve_evaluate._encoding import Encodings
from conceptserve_runtime._arrays import Floats
from conceptserve_runtime._graphs import Graphs

# (encodings, mask, values) -> [N, classes]
Answerer = Callable[[Encodings, Floats, Floats], Floats]


def as_trained(graphs: Graphs) -> Answerer:
    """Answers with the head's logits."""

    def answer(encodings: Encodings, mask: Floats, values: Floats) -> Floats:
        feed = {name: encodings[name] for name in ("concept_probs", "context")}
        return graphs.head({**feed, "mask": mask, "values": values}, ["logits"])["logits"]

    return answer
