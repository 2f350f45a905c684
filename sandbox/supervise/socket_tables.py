"""Finds sockets, as inode numbers, in the kernel's tables."""

import socket
import struct

_TCP_CONNECTING, _TCP_LISTENING, _UNIX_LISTENING = "02", "0A", "00010000"
# See sock_diag(7).
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _DONE = 4, 20, 0x301, 3
_REQUEST = struct.Struct("IHH8x BB2xI H46x")  # header; family, protocol and states; port
_REPLY = struct.Struct("IH10x i")  # length and kind; in the last message, an error number
_INODE_AT = 84


def tcp_sockets(port: int, folder: str = "/proc/net", state: str = "") -> set[int]:
    """Those at a local `port`, in the network namespace whose tables are in `folder`."""
    return {
        int(inode)
        for _, local, _, found, _, _, _, _, _, inode, *_ in _tcp_rows(folder)
        if local.endswith(f":{port:04X}") and state in ("", found)
    }


def tcp_listeners(port: int) -> set[int]:
    """The tables in /proc hold every connection too, and take milliseconds to read."""
    try:
        return _listeners(socket.AF_INET, port) | _listeners(socket.AF_INET6, port)
    except OSError:  # The kernel lacks its tcp_diag module, or IPv6.
        return tcp_sockets(port, state=_TCP_LISTENING)


def _listeners(family: int, port: int) -> set[int]:
    found: set[int] = set()
    wanted = family, socket.IPPROTO_TCP, 1 << int(_TCP_LISTENING, 16), socket.htons(port)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.connect((0, 0))  # Nobody else can then answer.
        kernel.send(_REQUEST.pack(_REQUEST.size, _BY_FAMILY, _DUMP_REQUEST, *wanted))
        data = b""
        while True:
            length, kind, error = _REPLY.unpack_from(data := data or kernel.recv(1 << 16))
            if kind == _DONE and not error:
                return found
            if kind != _BY_FAMILY:
                raise OSError(-error, "sock_diag failed")
            found.update(struct.unpack_from("I", data, _INODE_AT))
            data = data[length:]


def is_connecting(inode: int) -> bool | None:
    """Whether this TCP socket waits for its server. None if it is not connected either."""
    rows = _tcp_rows("/proc/net")
    return next((row[3] == _TCP_CONNECTING for row in rows if row[9] == str(inode)), None)


def unix_listeners(abstract_name: bytes) -> set[int]:
    shown = abstract_name.replace(b"\0", b"@").decode("latin-1")
    # A name can hold spaces and line ends, so a row can have any number of fields.
    rows = (row for row in _rows("/proc/net/unix") if len(row) == 8)
    return {
        int(inode)
        for _, _, _, flags, _, _, inode, name in rows
        if name == shown and flags == _UNIX_LISTENING and inode.isdigit()
    }


def _tcp_rows(folder: str) -> list[list[str]]:
    return _rows(f"{folder}/tcp") + _rows(f"{folder}/tcp6")


def _rows(table: str) -> list[list[str]]:
    try:
        with open(table, encoding="latin-1") as file:
            return [line.split() for line in file][1:]
    except FileNotFoundError:  # no IPv6
        return []
