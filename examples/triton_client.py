"""Predicts and corrects through the Open Inference Protocol, with an unmodified `tritonclient`.

    python triton_client.py localhost:50051 MODEL digits.png '{"first": "9"}'

It needs `pip install "tritonclient[grpc]"`, in an environment of its own: it pins protobuf.
"""

import json
import sys
from pathlib import Path

import numpy as np
from tritonclient.grpc import InferenceServerClient, InferInput, InferResult


def tensor(name: str, content: bytes) -> InferInput:
    given = InferInput(name, [1], "BYTES")
    given.set_data_from_numpy(np.array([content], dtype=object))
    return given


def show(result: InferResult) -> None:
    names = [name.decode() for name in result.as_numpy("concept_names")]
    concepts = dict(zip(names, result.as_numpy("concepts").tolist(), strict=True))
    print(json.dumps({"label": result.as_numpy("label")[0].decode(), "concepts": concepts}))


def main(address: str, model: str, image: str, corrections: str) -> None:
    with InferenceServerClient(address) as client:
        if not (client.is_server_ready() and client.is_model_ready(model)):
            sys.exit(f"{model} is not ready at {address}.")
        inputs = [each.name for each in client.get_model_metadata(model).inputs]
        first = client.infer(model, [tensor(inputs[0], Path(image).read_bytes())])
        show(first)
        state = tensor("state", first.as_numpy("state")[0])
        show(client.infer(model, [state, tensor("corrections", corrections.encode())]))


if __name__ == "__main__":
    main(*sys.argv[1:])
