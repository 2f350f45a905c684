"""Finds sockets, as inode numbers, in the kernel's tables in /proc."""

_TCP_CONNECTING, _TCP_LISTENING, _UNIX_LISTENING = "02", "0A", "00010000"


def tcp_sockets(port: int, folder: str = "/proc/net", listening: bool = False) -> set[int]:
    """Those at a local `port`, in the network namespace whose tables are in `folder`."""
    rows = _rows(f"{folder}/tcp") + _rows(f"{folder}/tcp6")
    return {
        int(inode)
        for _, local, _, state, _, _, _, _, _, inode, *_ in rows
        if local.endswith(f":{port:04X}") and (state == _TCP_LISTENING or not listening)
    }


def is_connecting(inode: int) -> bool | None:
    """Whether this TCP socket waits for its server. None if it is not connected either."""
    rows = _rows("/proc/net/tcp") + _rows("/proc/net/tcp6")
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


def _rows(table: str) -> list[list[str]]:
    try:
        with open(table, encoding="latin-1") as file:
            return [line.split() for line in file][1:]
    except FileNotFoundError:  # no IPv6
        return []
