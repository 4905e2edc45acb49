"""Production's bad days, against real processes on loopback.

Each scenario is `run(folder, seconds)`. It asserts what must hold at any speed, and returns its
figures. The tests run each briefly, and `python -m benchmarks.scenarios` at length.
"""
