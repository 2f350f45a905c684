"""Reads config files, which a repository may have made into anything."""

import os
import stat

from mantlet.policy.places import is_within
from mantlet.rules.errors import ConfigError
from mantlet.rules.paths import link_chain, real_path

MAX_FILE_BYTES = 1 << 20


def controlled_by(workspace: str, path: str) -> bool:
    """Whether the repository has a say in what the absolute `path` holds."""
    return any(is_within(step, workspace) for step in link_chain(path))


def read_config(path: str, name: str, workspace: str | None = None) -> bytes | None:
    """A file's content, or None if it is absent. With `workspace`, only a plain file inside it."""
    try:
        if workspace is None:
            file = os.open(path, os.O_RDONLY)
        else:
            os.lstat(path)
            if not is_within(real_path(path), workspace):
                raise ConfigError(f"{name} is a link that leads out of the workspace. Use a copy.")
            # Opening a FIFO must not wait for a writer.
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            if workspace is not None and not stat.S_ISREG(os.fstat(file).st_mode):
                raise ConfigError(f"{name} is not a regular file.")
            with open(file, "rb", closefd=False) as stream:
                content = stream.read(MAX_FILE_BYTES + 1)
        finally:
            os.close(file)
    except OSError as error:
        # A link to nothing is a config that someone meant to be there.
        if isinstance(error, FileNotFoundError | NotADirectoryError) and not os.path.islink(path):
            return None
        raise ConfigError(f"Cannot read {name}: {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB.")
    return content


def read_inside(workspace: str, name: str) -> bytes | None:
    return read_config(os.path.join(workspace, name), name, workspace)


def try_inside(workspace: str, name: str) -> bytes | None:
    """None also for what is no readable, plain file inside the workspace."""
    try:
        return read_inside(workspace, name)
    except ConfigError:
        return None


def decode(name: str, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name}:{line}: the file is not UTF-8. Save it as UTF-8.") from error
