"""Production's bad days, against real processes on loopback.

Each scenario is `run(folder, seconds)`. It asserts what must hold at any speed, and returns its
figures. The tests run each briefly, and `python -m benchmarks.scenarios` at length.
"""

#: How long each is under load in a full run.
SECONDS = {
    **dict.fromkeys(("overload", "replicas", "swaps", "durability", "access"), 30),
    **dict.fromkeys(("stalls", "fairness", "crowd", "tiffs"), 30),
    "mix": 600,
}
