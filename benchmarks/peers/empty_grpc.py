"""The floors: the same gRPC library and event loop as ours, doing nothing, or only the head."""

import sys

import grpc
import numpy as np
import uvloop
from graphs import Graphs


async def nothing(request, context):
    return b""


async def nothing_each(requests, context):
    async for _ in requests:
        await context.write(b"")


async def main(port):
    server, graphs = grpc.aio.server(), Graphs()

    async def head(request, context):
        return graphs.intervene(np.frombuffer(request, np.float32)[None]).tobytes()

    methods = {
        "Call": grpc.unary_unary_rpc_method_handler(nothing),
        "Head": grpc.unary_unary_rpc_method_handler(head),
        "Stream": grpc.stream_stream_rpc_method_handler(nothing_each),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Empty", methods)])
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
