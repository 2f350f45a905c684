"""Read, Write and Edit."""

import errno
import os
import stat
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from mantlet import Denied, FileToolError
from mantlet.sandbox.files import atomic
from tests.helpers import ROOT
from tests.test_manual import blocks

BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize(
    ("offset", "limit", "text"),
    [
        (None, None, "a\nb\x0cb\nc"),
        (0, 1, "a\n"),
        (1, 2, "a\nb\x0cb\n"),
        (2, None, "b\x0cb\nc"),
        (3, 9, "c"),
        (4, None, ""),
        (1, 0, ""),
        (10**30, 10**30, ""),
    ],
)
def test_read_counts_lines_from_one(ex, workspace, offset, limit, text):
    (workspace / "f").write_bytes(BOM + b"a\nb\x0cb\nc")
    assert ex.read("f", offset, limit) == text


def test_read_lines_far_into_a_file(ex, workspace):
    (workspace / "f").write_text("".join(f"line {n}\n" for n in range(1, 200_001)))
    assert ex.read(workspace / "f", 150_000, 2) == "line 150000\nline 150001\n"


def test_a_huge_file_is_refused_whole_but_read_in_part(ex, workspace):
    (workspace / "f").write_text("text\n" * 2000)
    os.truncate(workspace / "f", 1 << 40)
    assert ex.read("f", 2, 1) == "text\n"
    for window in (None, None), (2000, 5):
        with pytest.raises(FileToolError, match="over the limit of 256 MB"):
            ex.read("f", *window)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda ex: ex.read("missing"), "Read missing: No such file"),
        (lambda ex: ex.read("."), "folder"),
        (lambda ex: ex.read("a\0b"), "holds a NUL"),
        (lambda ex: ex.write("new/\ud800", "x"), "surrogates"),
        (lambda ex: ex.read("x/" * 5000), "too long"),
        (lambda ex: ex.read("README.md", -1), "negative"),
        (lambda ex: ex.read("utf16"), "UTF-16"),
        (lambda ex: ex.read("loop"), "symbolic links"),
        (lambda ex: ex.read("fifo"), "not a regular file"),
        (lambda ex: ex.write("fifo", "x"), "not a regular file"),
        (lambda ex: ex.grep("x", "fifo"), "not a regular file"),
        (lambda ex: ex.write("new/", "x"), "folder"),
        (lambda ex: ex.write("README.md/x", "x"), "Not a directory"),
        (lambda ex: ex.write("new/x", "\ud800"), "encode"),
        (lambda ex: ex.write("utf16", "x", append=True), "UTF-16"),
        (lambda ex: ex.edit("new/x", "a", "b"), "No such file"),
        (lambda ex: ex.edit("README.md", "", "b"), "empty"),
        (lambda ex: ex.edit("README.md", "bye", "b"), "not found"),
        (lambda ex: ex.edit("README.md", "l", "b"), "more than once"),
    ],
)
def test_a_bad_call_names_its_cause_and_changes_nothing(ex, workspace, call, cause):
    (workspace / "utf16").write_bytes("hi".encode("utf-16"))
    (workspace / "loop").symlink_to("loop")
    os.mkfifo(workspace / "fifo")
    before = sorted(os.listdir(workspace))
    with pytest.raises(FileToolError, match=cause):
        call(ex)
    assert sorted(os.listdir(workspace)) == before
    assert (workspace / "README.md").read_text() == "hello\n"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny", b"x\r\ny\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\ny", b"x\r\ny\r\n"),
        (b"a\r\nb", "b", "x\ny", b"a\r\nx\r\ny"),
        (b"a\r\nb\r\n", "\nb", "\nx", b"a\r\nx\r\n"),
        (b"a\r\nb\nc\r\n", "b", "x\ny", b"a\r\nx\ny\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (BOM + b"a\n", "a", "é", BOM + "é\n".encode()),
        (b"caf\xe9 a1", "a1", r"\1", b"caf\xe9 \\1"),
    ],
)
def test_edit_keeps_all_else(ex, workspace, before, old, new, after):
    (workspace / "f").write_bytes(before)
    assert ex.edit("f", old, new) == 1
    assert (workspace / "f").read_bytes() == after


def test_the_manuals_example(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    exec(*blocks(ROOT / "docs/files.md", "python"), {})
    assert (workspace / "notes/todo.txt").read_text() == "one\nthree\n"


def test_replace_all(ex, workspace):
    (workspace / "f").write_bytes(b"a\r\na\naaa")
    with pytest.raises(FileToolError, match="more than once"):
        ex.edit("f", "aa", "b")
    assert ex.edit("f", "a\n", "\\1\n", replace_all=True) == 2
    assert ex.edit("f", "a", "b", replace_all=True) == 3
    assert (workspace / "f").read_bytes() == b"\\1\r\n\\1\nbbb"


def test_write_and_append_follow_the_file(ex, workspace):
    file = workspace / "f"
    file.write_bytes(BOM + b"old\r\n")
    file.chmod(0o751)
    owner = 1234 if os.geteuid() == 0 else os.geteuid()
    os.chown(file, owner, -1)
    ex.write("f", "a\n")
    ex.write("f", "b\n", append=True)
    assert file.read_bytes() == BOM + b"a\r\nb\r\n"
    assert (stat.S_IMODE(file.stat().st_mode), file.stat().st_uid) == (0o751, owner)


def test_write_makes_folders(ex, workspace):
    ex.write("a/b/c.txt", "one\n", append=True)
    assert (workspace / "a/b/c.txt").read_text() == "one\n"


def test_text_that_was_read_with_loss_is_not_written_back(ex, workspace):
    (workspace / "f").write_bytes(b"caf\xe9\n")
    with pytest.raises(FileToolError, match="not UTF-8"):
        ex.write("f", ex.read("f") + "more\n")
    assert (workspace / "f").read_bytes() == b"caf\xe9\n"


def test_appending_to_a_log_that_another_process_starts_just_then(ex, workspace, monkeypatch):
    log = workspace / "log"
    monkeypatch.setattr(
        "mantlet.sandbox.files.writing.make_folders", lambda *_: log.write_text("theirs\n")
    )
    ex.write("log", "ours\n", append=True)
    assert log.read_text() == "theirs\nours\n"


@pytest.mark.parametrize("append", [False, True])
def test_a_full_disk_leaves_the_old_file_and_no_other(ex, workspace, monkeypatch, append):
    def half(fd, pieces):
        os.write(fd, b"half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(atomic, "write_all", half)
    with pytest.raises(FileToolError, match="No space"):
        ex.write("README.md", "new", append)
    assert (workspace / "README.md").read_text() == "hello\n"
    assert sorted(os.listdir(workspace)) == [".git", "README.md"]


def test_edits_from_threads_lose_nothing(ex, workspace):
    (workspace / "f").write_text("".join(f"<{n}>" for n in range(200)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: ex.edit("f", f"<{n}>", f"[{n}]"), range(200)))
    assert ex.read("f") == "".join(f"[{n}]" for n in range(200))


def test_the_approver_sees_the_diff(tools, workspace):
    shown = []
    ex = tools(mode="default", approve=lambda decision: not shown.append(decision.preview()))
    ex.edit("README.md", "hello", "bye")
    ex.write("README.md", "more", append=True)
    ex.write("new", "x\n")
    head = "--- a/README.md\n+++ b/README.md\n"
    assert shown == [
        head + "@@ -1,1 +1,1 @@\n-hello\n+bye\n",
        head + "@@ -1,1 +1,2 @@\n bye\n+more\n\\ No newline at end of file\n",
        "--- /dev/null\n+++ b/new\n@@ -0,0 +1,1 @@\n+x\n",
    ]
    assert (workspace / "README.md").read_text() == "bye\nmore"


def test_an_approval_does_not_cover_a_file_that_changed_meanwhile(tools, workspace):
    ex = tools(mode="default", approve=lambda _: (workspace / "README.md").write_text("hello you"))
    with pytest.raises(FileToolError, match="changed meanwhile"):
        ex.edit("README.md", "hello", "bye")
    assert (workspace / "README.md").read_text() == "hello you"


def test_a_refused_write_makes_no_folder(tools, workspace):
    with pytest.raises(Denied):
        tools(mode="default").write("a/b", "x")
    assert not (workspace / "a").exists()


def test_bytes_for_text_are_named_as_the_mistake(ex, workspace):
    with pytest.raises(TypeError, match="as a str, not as bytes"):
        ex.write("b", b"x")
    with pytest.raises(TypeError, match="as a str, not as NoneType"):
        ex.edit("b", "x", None)
    assert not (workspace / "b").exists()


@pytest.mark.parametrize("append", [False, True])
def test_set_id_bits_do_not_pass_to_new_content(ex, workspace, append):
    (workspace / "f").touch()
    (workspace / "f").chmod(0o6755)
    ex.write("f", "new", append)
    assert stat.S_IMODE((workspace / "f").stat().st_mode) == 0o755


def test_a_replaced_file_keeps_its_acl_and_gains_none(ex, workspace):
    def acl(user):
        entries = (1, 6, -1), (2, 4, user), (4, 4, -1), (16, 4, -1), (32, 0, -1)
        return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)

    name = "system.posix_acl_access"
    for file in "without", "with":
        (workspace / file).touch(0o640)
    os.setxattr(workspace / "with", name, acl(os.geteuid() + 1))
    os.setxattr(workspace, "system.posix_acl_default", acl(os.geteuid() + 2))
    for file in "without", "with", "new":
        ex.write(file, "text")
    assert name in os.listxattr(workspace / "new")  # the control
    assert name not in os.listxattr(workspace / "without")
    assert os.getxattr(workspace / "with", name) == acl(os.geteuid() + 1)
