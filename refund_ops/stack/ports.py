"""Loopback ports."""

import secrets
import socket

import psutil

HOST = "127.0.0.1"
# Outgoing connections use higher ports, so they cannot take the port of a stopped server.
SPARE_PORTS = range(20_000, 32_000)


def is_free(port: int) -> bool:
    # macOS lets a loopback bind succeed beside another program's wildcard one, so try both.
    for host in (HOST, ""):
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((host, port))
            except OSError:
                return False
    return True


def choose(preferred: int | None) -> int:
    if preferred and is_free(preferred):
        return preferred
    spares = (secrets.choice(SPARE_PORTS) for _ in SPARE_PORTS)
    if (port := next(filter(is_free, spares), None)) is None:
        raise OSError(f"no port on {HOST} can be opened")
    return port


def listened_to_by(pid: int) -> set[int]:
    try:
        sockets = psutil.Process(pid).net_connections("tcp")
    except psutil.Error:
        return set()
    return {socket.laddr.port for socket in sockets if socket.status == psutil.CONN_LISTEN}
