"""The C library's `syscall`, for the calls that Python lacks. Linux only."""

import _ctypes  # `ctypes` itself would add a millisecond to each start.
import os


class _Long(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "l"


class _Char(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "c"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL | _ctypes.FUNCFLAG_USE_ERRNO
    _restype_ = _Long


_syscall = _Function(_ctypes.dlsym(_ctypes.dlopen(None), "syscall"))  # type: ignore[arg-type]


def syscall(number: int, *args: int | str | bytes | None) -> int:
    """What the kernel returns: a failure is its errno, negated."""
    converted = [
        _Long(a) if isinstance(a, int) else os.fsencode(a) if isinstance(a, str) else a
        for a in (number, *args)
    ]
    result: int = _syscall(*converted)
    return result if result >= 0 else -_ctypes.get_errno()


def address_of(memory: bytearray) -> int:
    """For the kernel to read or fill. It holds while the caller keeps `memory`, at that size."""
    return _ctypes.addressof(_Char.from_buffer(memory))


def memory_at(start: int, end: int) -> memoryview:
    return memoryview((_Char * (end - start)).from_address(start)).cast("B")
