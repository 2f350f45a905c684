"""The Write and Edit tools. They work on bytes, so all that they do not change stays as it was."""

import codecs
import errno
import os
import re
from _thread import allocate_lock
from collections.abc import Callable
from contextlib import nullcontext, suppress

from mantlet.rules.rule import Verdict
from mantlet.sandbox.files import atomic
from mantlet.sandbox.files.atomic import Pieces
from mantlet.sandbox.files.beneath import File, Folder, make_folders
from mantlet.sandbox.files.content import MAX_BYTES, is_binary, load, require_text
from mantlet.sandbox.files.request import Request
from mantlet.sandbox.files.tools import FileTools

Change = Callable[[File | None], Pieces]  # from the file, if there is one, to the bytes to write

_SAMPLE = 1 << 18  # bytes that show which line ends a file has
_SET_ID = 0o6000  # Root's writes in place would keep these bits.
_LOCKS = [allocate_lock() for _ in range(32)]  # shared by all executors, picked by path
_CHANGED = "It changed meanwhile, so nothing was written. Read it again"


def write(tools: FileTools, path: str, text: str, append: bool) -> None:
    _require_str(text)

    def change(file: File | None) -> Pieces:
        data = text.encode()
        if file is None:
            return [data]
        head = file.read(min(file.status.st_size, _SAMPLE))
        if append:
            require_text(head)
        elif "\ufffd" in text and not is_binary(head):
            _require_utf8(load(file))
        crlf = b"\r" in head and 0 < head.count(b"\r\n") == head.count(b"\n")
        if crlf and b"\r" not in data and not is_binary(head):
            data = data.replace(b"\n", b"\r\n")
        bom = codecs.BOM_UTF8
        return [bom, data.removeprefix(bom)] if head.startswith(bom) and not append else [data]

    with Request(tools, "Write", path) as request:
        _change(request, change, append)


def edit(tools: FileTools, path: str, old: str, new: str, replace_all: bool) -> int:
    _require_str(old, new)
    replaced = 0

    def change(file: File | None) -> Pieces:
        nonlocal replaced
        if file is None:
            raise OSError(errno.ENOENT, "No such file. Write creates one")
        if not old:
            raise ValueError("The text to replace is empty. Quote it, or use Write")
        data = load(file)
        require_text(data)
        pieces, replaced = _substitute(data, old.encode(), new.encode(), replace_all)
        return pieces

    with Request(tools, "Edit", path) as request:
        _change(request, change)
    return replaced


def _require_str(*texts: object) -> None:
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"File tools take text as a str, not as {type(text).__name__}.")


def _require_utf8(data: bytes) -> None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        raise ValueError(
            "It holds bytes that are not UTF-8. Read shows them as U+FFFD, and writing that back "
            "would destroy them. Use Edit, which keeps them"
        ) from error


def _substitute(data: bytes, old: bytes, new: bytes, every: bool) -> tuple[Pieces, int]:
    plain_old, plain_new = old.replace(b"\r\n", b"\n"), new.replace(b"\r\n", b"\n")
    # Line ends follow the file's, unless they are what this edit is about.
    adapt = b"\r" in data and plain_old != plain_new and b"\n" in plain_old + plain_new
    if adapt:
        pattern = re.compile(rb"\r?\n".join(map(re.escape, plain_old.split(b"\n"))))

    def find(start: int) -> tuple[int, int] | None:
        if adapt:
            return (match := pattern.search(data, start)) and match.span()
        return (at, at + len(old)) if (at := data.find(old, start)) >= 0 else None

    line_end = -1

    def fitted(start: int) -> bytes:
        nonlocal line_end
        if not adapt:
            return new
        if line_end < start and (line_end := data.find(b"\n", start)) < 0:
            line_end = len(data)
        at = line_end if line_end < len(data) else last_end
        return plain_new.replace(b"\n", b"\r\n") if data[at - 1 : at] == b"\r" else plain_new

    last_end = data.rfind(b"\n") if adapt else -1
    if not (span := find(0)):
        hint = ", leaving out each U+FFFD" if "\ufffd".encode() in old else ""
        raise ValueError(f"The text was not found. Read the file and quote it exactly{hint}")
    start, end = span
    if not every:
        # A guess could edit the wrong place and still report success.
        if find(start + (2 if adapt and data.startswith(b"\r\n", start) else 1)):
            raise ValueError("The text occurs more than once. Add nearby lines, or set replace_all")
        return [memoryview(data)[:start], fitted(start), memoryview(data)[end:]], 1
    found = sum(1 for _ in pattern.finditer(data)) if adapt else data.count(old)
    if len(data) + found * (len(new) - len(old)) > 2 * MAX_BYTES:
        raise ValueError(f"The result would be over the limit of {MAX_BYTES >> 19} MB")
    if adapt:
        return [pattern.sub(lambda match: fitted(match.start()), data)], found
    return [data.replace(old, new)], found


def _change(request: Request, change: Change, append: bool = False) -> None:
    policy, decision = request.policy, request.decide()
    if request.tool == "Edit" and decision.verdict is not Verdict.DENY:
        # Whether the old text is found tells what the file holds.
        rules = policy.path_rules("Read", request.link, request.target, False)
        if any(rule.verdict is Verdict.ASK for rule in rules):
            request.permit(policy.decide_path("Read", request.link, request.target))
    if decision.verdict is not Verdict.ASK or request.guarded():
        request.permit(decision)
        _commit(request, change, append)
        return
    # A change that cannot be made fails here, and spares the user the question.
    with _existing(request.root, request.path) as file:
        before, pieces = _content(file), change(file)

    def preview() -> str:
        from mantlet.sandbox.files.diff import unified

        return unified(request.path, before, b"".join([before or b"", *pieces][not append :]))

    def approved(file: File | None) -> Pieces:
        if _content(file) != before:
            raise OSError(errno.ESTALE, _CHANGED)
        return pieces

    request.permit(decision, preview)
    if request.guarded():  # It came under guard while the question was open, so this refuses.
        request.permit(decision)
    _commit(request, approved, append)


def _content(file: File | None) -> bytes | None:
    return None if file is None else load(file)


def _existing(root: int, path: str) -> File | nullcontext[None]:
    try:
        return File(root, path)
    except FileNotFoundError:
        return nullcontext()


def _commit(request: Request, change: Change, append: bool) -> None:
    if request.named.endswith(("/", "/.", "/..")):
        raise OSError(errno.EISDIR, "The path names a folder, not a file")
    root, (parent, _, name) = request.root, request.path.rpartition("/")
    lock = _LOCKS[hash(request.target) % len(_LOCKS)]
    with lock, request.session.writing(), _existing(root, request.path) as old:
        pieces = change(old)
        if old is None:
            make_folders(root, parent)
            if append:
                _start_log(root, request.path, pieces)
                return
        elif not os.access(request.path, os.W_OK, dir_fd=root, effective_ids=True):
            raise OSError(errno.EACCES, "It is read-only")
        elif append and old.status.st_nlink == 1 and not old.status.st_mode & _SET_ID:
            # In place, so that a log's other writers lose nothing. But a file with a second hard
            # link is replaced, as that link may be outside the workspace, in a package store.
            atomic.append(old, pieces)
            return
        elif append:
            pieces = [load(old), *pieces]

        def fill(fd: int) -> None:
            if old:
                atomic.inherit(fd, old)
            atomic.write_all(fd, pieces)
            # An editor or a command may have saved the file since it was read.
            builds_on_it = append or request.tool == "Edit"
            if old and builds_on_it and _stamp(os.lstat(name, dir_fd=folder)) != _stamp(old.status):
                raise OSError(errno.ESTALE, _CHANGED)

        with Folder(root, parent) as folder:
            atomic.replace(folder, name, fill)
        if old:
            request.session.close_later(old.detach())


def _start_log(root: int, path: str, pieces: Pieces) -> None:
    """Append to a new file. Another process may be starting it too, so it is never replaced."""
    parent, _, name = path.rpartition("/")
    with Folder(root, parent) as folder, suppress(FileExistsError):
        os.close(os.open(name, os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder))
    with File(root, path) as file:
        if file.status.st_nlink != 1:
            raise OSError(errno.ESTALE, _CHANGED)
        atomic.append(file, pieces)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    """Differs once the file has been written or replaced."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
