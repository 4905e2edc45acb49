"""Reads a bundle and a data folder, encodes each input once, and measures."""

import os
from dataclasses import replace
from pathlib import Path

from conceptserve_evaluate._answers import Condition, Encoded, Reader, encode_batches
from conceptserve_evaluate._measures import (
    Evaluation,
    Expert,
    Interviewer,
    measure,
    measure_leakage,
)
from conceptserve_runtime._common import InvalidInputError, track
from conceptserve_runtime._decision import Engine
from conceptserve_runtime._onnx import Device


def evaluate(
    bundle: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str = "test",
    shift: str | os.PathLike[str] | None = None,
    mode: str | None = None,
    expert: str = "right",
    policy: str = "random",
    leakage: bool = False,
    limit: int | None = None,
    seed: int = 0,
    device: Device = "auto",
    encoding: str | None = None,
) -> Evaluation:
    """Measures the bundle on one split of a data folder: "train", "val", "test" or "all".

    `shift` is `salt-pepper`, `blur`, `downsample` or `affine`, each with an optional `:STRENGTH`,
    or a second data folder. `mode` defaults to the one that a server would use. `expert` is
    `right`, `noisy:RATE` or `fixes-mistakes`. `limit` measures that many samples, drawn at random.
    `policy` orders each sample's groups: `random`, which follows `seed`, `ucp`, `cctp`, `ectp`,
    `coop`, `learned`, or the `oracle`, which knows the label. `encoding` is that of the tables.
    """
    if seed < 0:
        raise InvalidInputError(f"The seed must be 0 or more, not {seed}.", field="seed")
    simulated, engine = Expert.parse(expert), Engine(Path(bundle), device)
    manifest, chosen_mode = engine.manifest, engine.mode(mode)
    Interviewer(engine, policy)  # Refuses a wrong name before the encoding.
    clean = Condition.clean(Reader.of(manifest, encoding), Path(data), split, limit)
    condition = clean.shifted(shift, split, limit) if shift else clean

    encoded = encode(engine, condition)
    result = measure(engine, encoded, chosen_mode, simulated, seed, policy)
    if shift:
        result = replace(result, shift=condition.name)
    if leakage:
        before, after = (encode(engine, clean), encoded) if shift else (encoded, None)
        result = replace(result, leakage=measure_leakage(engine, before, after, seed))
    return result


def encode(engine: Engine, condition: Condition) -> Encoded:
    """The one pass of the encoder that a condition costs."""
    batches = condition.batches(engine.manifest.preprocessing)
    encodings = encode_batches(engine, track(batches, "Encoding", condition.batch_count))
    samples = condition.samples
    return Encoded(encodings, samples.labels, samples.concepts)
