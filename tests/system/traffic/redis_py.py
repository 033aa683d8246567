"""Drives the router on the given loopback port with redis-py's default settings."""

import sys

import redis


def main(port: int) -> None:
    client = redis.Redis(host="127.0.0.1", port=port)
    assert client.ping()
    assert client.set("py", b"\0\r\n\xff", ex=1000)
    assert client.mget("py", "absent") == [b"\0\r\n\xff", None]
    assert client.delete("py", "absent") == 1

    # It sends all of this before it reads, which is more than the sockets hold.
    pipeline = client.pipeline(transaction=False)
    for _ in range(100):
        pipeline.echo(b"x" * 100_000)
    assert pipeline.execute() == [b"x" * 100_000] * 100

    try:
        client.pipeline().set("py", "in a transaction").execute()
    except redis.ResponseError as error:
        refusal = str(error)
    assert "needs spec.replication" in refusal
    assert client.get("py") is None


if __name__ == "__main__":
    main(int(sys.argv[1]))
