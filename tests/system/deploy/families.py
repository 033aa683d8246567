"""Starts a node on [::] in a new network namespace, and prints where it can be reached."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

SIOCSIFFLAGS = 0x8914
IFF_UP = 1
# Nothing listens there, so the node waits.
KUBECONFIG = {
    "current-context": "none",
    "contexts": [{"name": "none", "context": {"cluster": "none"}}],
    "clusters": [{"name": "none", "cluster": {"server": "http://127.0.0.1:1"}}],
}


def main(binary: str, preload: str, folder: Path) -> None:
    assert not Path("/proc/net/if_inet6").read_text(), "run this under unshare --net"
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    # The less usual setting, under which [::] would not take IPv4 by itself.
    Path("/proc/sys/net/ipv6/bindv6only").write_text("1")
    (folder / "kubeconfig").write_text(json.dumps(KUBECONFIG))
    (folder / "token").write_text(os.urandom(16).hex())

    command = [binary, "node", "--map=m", "--name=n", "--store=./store", "--token-file=token"]
    command += ["--listen=[::]:7070", "--advertise=n:7070", "--metrics-addr=[::]:9090"]
    environment = {"KUBECONFIG": "kubeconfig", "LD_PRELOAD": preload}
    with subprocess.Popen(
        command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True
    ) as node:
        try:
            assert node.stderr
            assert any("listening" in line for line in node.stderr), "the node has exited"
            for family, host in [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")]:
                for port in [7070, 9090]:
                    with socket.socket(family) as client:
                        if client.connect_ex((host, port)) == 0:
                            print(host, port)
        finally:
            node.kill()


with tempfile.TemporaryDirectory() as scratch:
    main(sys.argv[1], sys.argv[2], Path(scratch))
