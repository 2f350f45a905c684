"""Reads the kernel's tables of sockets, in /proc."""


def rows(table: str) -> list[list[str]]:
    try:
        with open(table, encoding="latin-1") as file:
            return [line.split() for line in file][1:]
    except FileNotFoundError:  # no IPv6
        return []


def tcp_rows(folder: str, port: int) -> list[list[str]]:
    """The sockets at a local `port`, in the network namespace whose tables are in `folder`."""
    every = rows(f"{folder}/tcp") + rows(f"{folder}/tcp6")
    return [row for row in every if row[1].endswith(f":{port:04X}")]
