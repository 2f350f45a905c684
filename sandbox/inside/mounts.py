"""Applies the plan's mounts, and later the covers over secret and protected paths."""

from __future__ import annotations

import errno
import os
import stat
import struct

from mantlet.policy.libc import address_of
from mantlet.sandbox.inside.linux import CLONE_NEWNS, call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    Mount = tuple[str, str, str]  # kind, path in the sandbox, source or options

# These four are the same for mount and for mount_setattr.
_READ_ONLY, _NOSUID, _NODEV, _NOEXEC = 1, 2, 4, 8
_BIND, _RECURSIVE, _PRIVATE, _SLAVE, _SHARED = 1 << 12, 1 << 14, 1 << 18, 1 << 19, 1 << 20
_AT_FDCWD, _AT_NOFOLLOW, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _RESOLVE_NO_SYMLINKS, _MOVE_MOUNT_EMPTY_PATHS = 1, 4, 0x44
_UMOUNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8
_STATX_SIZE, _STATX_ATTRIBUTES_AT, _STATX_MOUNT_ROOT = 256, 8, 0x2000
# A device on a read-only mount can still be written, but its mode and owner cannot be changed.
_BINDS = {"read": _READ_ONLY | _NODEV, "write": _NODEV, "guarded": _NODEV, "device": _READ_ONLY}
_FRESH = {"tmpfs": _NOSUID | _NODEV, "devpts": _NOSUID}


def _set(path: str, flags: int = 0, clear: int = 0, where: int = 0) -> None:
    attributes = struct.pack("4Q", flags, clear, 0, 0)
    call("mount_setattr", _AT_FDCWD, path, where, attributes, len(attributes))


def _open(path: str, start: int = _AT_FDCWD) -> int:
    """Never through a symlink, which a running command could have planted."""
    how = struct.pack("3Q", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    return call("openat2", start, path, how, len(how))


def _clone(source: int, flags: int) -> int:
    """A detached copy of the mounts at and below `source`."""
    whole = _AT_RECURSIVE | _AT_EMPTY_PATH
    tree = call("open_tree", source, "", _OPEN_TREE_CLONE | os.O_CLOEXEC | _AT_NOFOLLOW | whole)
    attributes = struct.pack("4Q", flags | _NOSUID, 0, _PRIVATE, 0)
    call("mount_setattr", tree, "", whole, attributes, len(attributes))
    return tree


def _clone_path(path: str, flags: int) -> int:
    source = _open(path)
    try:
        return _clone(source, flags)
    finally:
        os.close(source)


def _attach(tree: int, target: int) -> None:
    call("move_mount", tree, "", target, "", _MOVE_MOUNT_EMPTY_PATHS)


def _place(tree: int, path: str) -> None:
    if stat.S_ISDIR(os.fstat(tree).st_mode):
        os.makedirs(path, exist_ok=True)
    elif not os.path.exists(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.close(os.open(path, os.O_CREAT, 0o444))
    target = os.open(path, os.O_PATH)
    _attach(tree, target)
    os.close(target)


def isolate() -> None:
    call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)


def overlay(workspace: str, upper: str, work: str) -> None:
    # Descriptors, because the option string cannot hold every path.
    fds = [os.open(path, os.O_PATH) for path in (workspace, upper, work)]
    options = "lowerdir={},upperdir={},workdir={},userxattr"
    options = options.format(*(f"/proc/self/fd/{fd}" for fd in fds))
    call("mount", "draft", workspace, "overlay", _NOSUID, options)
    for fd in fds:
        os.close(fd)


def _new_root(own_pids: bool) -> None:
    """Leave the host's root for one that holds only proc and sys.

    The kernel allows fresh ones of those only while the host's are in view, with no part masked.
    """
    call("mount", "root", "/dev", "tmpfs", _NOSUID | _NODEV, "mode=755")  # Any folder would do.
    os.chdir("/dev")
    os.mkdir("proc")
    os.mkdir("sys")
    if own_pids:
        call("mount", "proc", "proc", "proc", _NOSUID | _NODEV | _NOEXEC, None)
    else:
        _place(tree := _clone_path("/proc", _BINDS["read"]), "proc")
        os.close(tree)
    try:
        call("mount", "sysfs", "sys", "sysfs", _READ_ONLY | _NOSUID | _NODEV | _NOEXEC, None)
    except PermissionError:
        _place(tree := _clone_path("/sys", _BINDS["read"]), "sys")
        os.close(tree)
    call("pivot_root", ".", ".")
    call("umount2", ".", _UMOUNT_DETACH)
    os.chdir("/")


def _lock_proc(own_pids: bool, empty: str) -> None:
    """Root's user id alone, with no capability, can change kernel settings through /proc.

    It can also change the modes of the files there, for the whole machine.
    """
    for entry in os.scandir("/proc"):
        if not entry.name.isdigit() and not entry.is_symlink():
            private = entry.is_file() and not entry.stat().st_mode & stat.S_IROTH
            source = empty if private else entry.path
            call("mount", source, entry.path, None, _BIND | _RECURSIVE, None)
    _set("/proc", _READ_ONLY, where=_AT_RECURSIVE)
    if own_pids:  # Debuggers write to processes' own folders.
        _set("/proc", clear=_READ_ONLY)


def build(mounts: Sequence[Mount], own_pids: bool, empty: str) -> dict[str, int]:
    """Replace the root with `mounts`. Returns, for each guarded folder, its place for pins.

    A guarded folder is mounted twice at its path. The kernel refuses to rename a folder that is a
    mount point anywhere in the namespace, so a mount on the lower copy pins it, while files still
    move and link freely across the upper copy, which commands see.
    """
    trees = {path: _clone_path(src, _BINDS[kind]) for kind, path, src in mounts if kind in _BINDS}
    lower = {
        path: _clone_path(src, _BINDS[kind]) for kind, path, src in mounts if kind == "guarded"
    }
    _new_root(own_pids)
    for kind, path, source in mounts:
        if kind == "guarded":
            _place(lower[path], path)
        if kind in _BINDS:
            _place(trees[path], path)
            os.close(trees[path])
        elif kind == "symlink":
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(source, path)
        elif kind == "fixed":
            os.makedirs(path, exist_ok=True)
            call("mount", path, path, None, _BIND | _RECURSIVE, None)
        else:
            os.makedirs(path, exist_ok=True)
            call("mount", kind, path, kind, _FRESH[kind], source)
    if os.geteuid() == 0:
        _lock_proc(own_pids, empty)
    # The folders that only hold mount points take no files, which would be lost unnoticed.
    skeleton = os.stat("/").st_dev
    for path in ("/", *(path for kind, path, _ in mounts if kind == "fixed")):
        if os.stat(path).st_dev == skeleton:
            _set(path, _READ_ONLY)
    return lower


def read_only_twin(folders: Sequence[str]) -> int:
    """A second mount namespace, with `folders` read-only, that also receives later covers."""
    call("mount", None, "/", None, _RECURSIVE | _SHARED, None)
    first = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    call("unshare", CLONE_NEWNS)
    call("mount", None, "/", None, _RECURSIVE | _SLAVE, None)
    for folder in folders:
        _set(folder, _READ_ONLY, where=_AT_RECURSIVE)
    twin = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    call("setns", first, CLONE_NEWNS)
    os.close(first)
    return twin


def _is_mount_point(fd: int) -> bool:
    status = bytearray(_STATX_SIZE)
    call("statx", fd, "", _AT_EMPTY_PATH, 0, address_of(status))
    return bool(struct.unpack_from("Q", status, _STATX_ATTRIBUTES_AT)[0] & _STATX_MOUNT_ROOT)


def _lift(path: str, start: int) -> None:
    folder = _open(os.path.dirname(path) or ".", start)
    try:
        os.fchdir(folder)
        call("umount2", os.path.basename(path), _UMOUNT_DETACH | _UMOUNT_NOFOLLOW)
    finally:
        os.chdir("/")
        os.close(folder)


def _cover(kind: str, path: str, source: str, lower: dict[str, int]) -> None:
    is_pin = kind == "pin" or (kind == "lift" and source)
    place = (os.path.relpath(path, source), lower[source]) if is_pin else (path, _AT_FDCWD)
    if kind == "lift":
        _lift(*place)
        return
    target = _open(*place)
    try:
        if kind == "replace":
            done = os.path.samestat(os.fstat(target), os.lstat(source))
        elif kind == "pin":
            done = _is_mount_point(target)
        else:
            done = bool(os.fstatvfs(target).f_flag & os.ST_RDONLY)
        if not done:
            flags = _BINDS["read"]
            tree = _clone_path(source, flags) if kind == "replace" else _clone(target, flags)
            try:
                _attach(tree, target)
            finally:
                os.close(tree)
    finally:
        os.close(target)


def cover(covers: Sequence[Mount], lower: dict[str, int]) -> list[str]:
    """Apply each cover that is not in place yet.

    "freeze" makes a path read-only, and "replace" shows the file `source` there. "pin" keeps a
    folder of the guarded folder `source` from being renamed. "lift" removes a cover again: a pin,
    if it has a `source`.

    Returns the paths that had moved or changed kind by the time that they were reached.
    """
    missed = []
    for kind, path, source in covers:
        try:
            _cover(kind, path, source, lower)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ELOOP, errno.ENOTDIR, errno.EINVAL):
                raise
            missed.append(path)
    return missed
