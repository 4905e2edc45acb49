"""The floor: the same gRPC library and event loop as ours, with a method that does nothing."""

import sys

import grpc
import uvloop


async def nothing(request, context):
    return b""


async def nothing_each(requests, context):
    async for _ in requests:
        await context.write(b"")


async def main(port):
    server = grpc.aio.server()
    methods = {
        "Call": grpc.unary_unary_rpc_method_handler(nothing),
        "Stream": grpc.stream_stream_rpc_method_handler(nothing_each),
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Empty", methods)])
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
