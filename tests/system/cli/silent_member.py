"""Holds Exchange streams open on loopback, on the server that the code in its argument makes."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc


def exchange(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
    context.send_initial_metadata(())
    yield from requests


def main(code: str) -> None:
    names = {"grpc": grpc, "executor": ThreadPoolExecutor()}
    exec(code, names)  # noqa: S102
    server = names["server"]
    methods = {"Exchange": grpc.stream_stream_rpc_method_handler(exchange)}
    handler = grpc.method_handlers_generic_handler("shardmap.v1.Node", methods)
    server.add_generic_rpc_handlers([handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main(sys.argv[1])
