"""Applies the plan's mounts, and later the covers over secret and protected paths."""

from __future__ import annotations

import ctypes
import errno
import os
import stat
import struct

from mantlet.sandbox.inside.linux import CLONE_NEWNS, call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    Mount = tuple[str, str, str]  # kind, path in the sandbox, source or options

_READ_ONLY, _NOSUID, _NODEV, _NOEXEC = 1, 2, 4, 8
_RECURSIVE, _PRIVATE, _SLAVE, _SHARED = 1 << 14, 1 << 18, 1 << 19, 1 << 20
_BIND_ALL = 1 << 12 | _RECURSIVE
_AT_FDCWD, _AT_NOFOLLOW, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x100, 0x1000, 0x8000
_RESOLVE_NO_SYMLINKS = 4
_DETACH, _UMOUNT_NOFOLLOW = 2, 8
_STATX_MOUNT_ROOT = 0x2000
_BINDS = {"read": _READ_ONLY | _NODEV, "write": _NODEV, "guarded": _NODEV, "device": _READ_ONLY}


def _set(fd: int, flags: int, propagation: int = 0, recursive: bool = True, clear: int = 0) -> None:
    attributes = struct.pack("4Q", flags, clear, propagation, 0)
    call("mount_setattr", fd, "", _AT_EMPTY_PATH | _AT_RECURSIVE * recursive, attributes, 32)


def _open(path: str, start: int = _AT_FDCWD) -> int:
    """Never through a symlink, which a running command could have planted."""
    how = struct.pack("3Q", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
    return call("openat2", start, path, how, len(how))


def _clone(source: int, flags: int) -> int:
    options = 1 | os.O_CLOEXEC | _AT_RECURSIVE | _AT_EMPTY_PATH | _AT_NOFOLLOW
    tree = call("open_tree", source, "", options)
    _set(tree, flags | _NOSUID, _PRIVATE)
    return tree


def _clone_path(path: str, flags: int) -> int:
    source = _open(path)
    try:
        return _clone(source, flags)
    finally:
        os.close(source)


def _attach(tree: int, target: int) -> None:
    call("move_mount", tree, "", target, "", 0x44)  # both paths are empty


def _place(tree: int, path: str) -> None:
    if stat.S_ISDIR(os.fstat(tree).st_mode):
        os.makedirs(path, exist_ok=True)
    elif not os.path.exists(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.close(os.open(path, os.O_CREAT, 0o444))
    target = os.open(path, os.O_PATH)
    _attach(tree, target)
    os.close(target)


def overlay(workspace: str, upper: str, work: str) -> None:
    # Descriptors, because the option string cannot hold every path.
    fds = [os.open(path, os.O_PATH) for path in (workspace, upper, work)]
    options = "lowerdir={0}{1},upperdir={0}{2},workdir={0}{3},userxattr"
    call("mount", "draft", workspace, "overlay", _NOSUID, options.format("/proc/self/fd/", *fds))
    for fd in fds:
        os.close(fd)


def _kernel_folders(own_pids: bool) -> None:
    """Mount proc and sys. The kernel allows fresh ones only while the host's are in view."""
    os.mkdir("proc")
    os.mkdir("sys")
    if own_pids:
        call("mount", "proc", "proc", "proc", _NOSUID | _NODEV | _NOEXEC, None)
    else:
        _place(tree := _clone_path("/proc", _NODEV), "proc")
        os.close(tree)
    try:
        call("mount", "sysfs", "sys", "sysfs", _READ_ONLY | _NOSUID | _NODEV | _NOEXEC, None)
    except PermissionError:  # A container masks parts of the host's.
        _place(tree := _clone_path("/sys", _READ_ONLY | _NODEV), "sys")
        os.close(tree)


def _lock_proc(empty: str) -> None:
    """Root's user id alone, with no capability, can change kernel settings through /proc."""
    for entry in os.scandir("/proc"):
        if not entry.name.isdigit() and not entry.is_symlink():
            private = entry.is_file() and not entry.stat().st_mode & stat.S_IROTH
            call("mount", empty if private else entry.path, entry.path, None, _BIND_ALL, None)
    _set(proc := os.open("/proc", os.O_PATH), _READ_ONLY)
    _set(proc, 0, recursive=False, clear=_READ_ONLY)  # Processes' own folders stay writable.
    os.close(proc)


def build(mounts: Sequence[Mount], own_pids: bool, empty: str) -> dict[str, int]:
    """Replace the root with `mounts`. Returns, for each guarded folder, its place for pins.

    A guarded folder is mounted twice at its path. The kernel refuses to rename a folder that is a
    mount point anywhere in the namespace, so a mount on the lower copy pins it, while files still
    move and link freely across the upper copy, which commands see.
    """
    sources = {
        index: [_clone_path(source, _BINDS[kind]) for _ in range(1 + (kind == "guarded"))]
        for index, (kind, _, source) in enumerate(mounts)
        if kind in _BINDS
    }
    call("mount", "root", "/dev", "tmpfs", _NOSUID | _NODEV, "mode=755")
    os.chdir("/dev")
    _kernel_folders(own_pids)
    call("pivot_root", ".", ".")
    call("umount2", ".", 2)
    os.chdir("/")
    lower = {}
    for index, (kind, path, source) in enumerate(mounts):
        if kind in _BINDS:
            for tree in sources[index]:
                _place(tree, path)
            os.close(sources[index].pop())
            if kind == "guarded":
                lower[path] = sources[index].pop()
        elif kind == "fixed":
            os.makedirs(path, exist_ok=True)
            call("mount", path, path, None, _BIND_ALL, None)
        elif kind == "symlink":
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(source, path)
        else:
            os.makedirs(path, exist_ok=True)
            call("mount", kind, path, kind, _NOSUID | _NODEV * (kind == "tmpfs"), source)
    if os.geteuid() == 0:
        _lock_proc(empty)
    skeleton = os.stat("/").st_dev
    for path in ("/", *(path for kind, path, _ in mounts if kind == "fixed")):
        if os.fstat(fd := os.open(path, os.O_PATH)).st_dev == skeleton:
            _set(fd, _READ_ONLY, recursive=False)
        os.close(fd)
    return lower


def isolate() -> None:
    call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)


def read_only_twin(folders: Sequence[str]) -> int:
    """A second mount namespace, with `folders` read-only, that also receives later covers."""
    call("mount", None, "/", None, _RECURSIVE | _SHARED, None)
    first = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    call("unshare", CLONE_NEWNS)
    call("mount", None, "/", None, _RECURSIVE | _SLAVE, None)
    for folder in folders:
        _set(fd := os.open(folder, os.O_PATH), _READ_ONLY)
        os.close(fd)
    twin = os.open("/proc/self/ns/mnt", os.O_RDONLY)
    call("setns", first, CLONE_NEWNS)
    os.close(first)
    return twin


def _is_mount_point(fd: int) -> bool:
    status = ctypes.create_string_buffer(256)
    call("statx", fd, "", _AT_EMPTY_PATH, 0, status)
    return bool(struct.unpack_from("Q", status.raw, 8)[0] & _STATX_MOUNT_ROOT)


def _lift(path: str, start: int) -> None:
    folder = _open(os.path.dirname(path) or ".", start)
    try:
        os.fchdir(folder)
        call("umount2", os.path.basename(path), _DETACH | _UMOUNT_NOFOLLOW)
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
            flags = _READ_ONLY | _NODEV
            tree = _clone_path(source, flags) if kind == "replace" else _clone(target, flags)
            try:
                _attach(tree, target)
            finally:
                os.close(tree)
    finally:
        os.close(target)


def cover(covers: Sequence[Mount], lower: dict[str, int]) -> list[str]:
    """Apply each of ("pin" | "freeze" | "replace", path, source) that is not in place yet.

    "lift" removes one again.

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
