import os
import sys
from contextlib import closing

import numpy as np
import pytest

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_server import Settings
from conceptserve_server._grpc._raw_views import RawProbabilities
from conceptserve_server._queues._pools import Pools


@pytest.mark.parametrize("size", [1, 31, 32, 200, 4095, 4096, 100_000])
def test_floats_given_as_bytes_are_what_protobuf_writes(size):
    values = np.random.default_rng(size).random(size, np.float32)
    expected = pb.PackedProbabilities(classes=values.tolist(), concepts=values[::-1].tolist())
    raw = RawProbabilities(classes=values.tobytes(), concepts=values[::-1].tobytes())
    assert raw.SerializeToString() == expected.SerializeToString()


@pytest.mark.skipif(sys.platform != "linux", reason="Only on Linux has a thread its own niceness.")
def test_only_the_encoder_gives_way_to_corrections():
    own = os.nice(0)
    with closing(Pools(Settings())) as pools:
        assert pools.encoders.submit(os.nice, 0).result() == min(own + 5, 19)
        assert pools.decoders.executor.submit(os.nice, 0).result() == os.nice(0) == own
