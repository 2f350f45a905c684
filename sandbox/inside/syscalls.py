"""System call numbers, from the kernel's tables for x86-64 and arm64."""

import os

MACHINE = os.uname().machine
AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# name: (x86-64, arm64). arm64 lacks the old calls that take no folder descriptor.
# fmt: off
_TABLE = {
    "open": (2, None), "ioctl": (16, 29), "shmget": (29, 194), "shmat": (30, 196),
    "shmctl": (31, 195), "socket": (41, 198), "connect": (42, 203), "sendto": (44, 206),
    "sendmsg": (46, 211), "bind": (49, 200), "listen": (50, 201), "socketpair": (53, 199),
    "clone": (56, 220), "creat": (85, None), "mknod": (133, None), "mknodat": (259, 33),
    "execve": (59, 221), "kill": (62, 129), "semget": (64, 190), "semop": (65, 193),
    "semctl": (66, 191), "msgget": (68, 186), "msgsnd": (69, 189), "msgrcv": (70, 188),
    "msgctl": (71, 187), "fcntl": (72, 25), "truncate": (76, 45), "link": (86, None),
    "unlink": (87, None), "chmod": (90, None), "fchmod": (91, 52), "chown": (92, None),
    "fchown": (93, 55), "lchown": (94, None), "syslog": (103, 116), "capset": (126, 91),
    "rt_sigqueueinfo": (129, 138), "utime": (132, None), "setpriority": (141, 140),
    "sched_setparam": (142, 118), "sched_setscheduler": (144, 119), "pivot_root": (155, 41),
    "prctl": (157, 167), "mount": (165, 40), "umount2": (166, 39), "setxattr": (188, 5),
    "lsetxattr": (189, 6), "fsetxattr": (190, 7), "removexattr": (197, 14),
    "lremovexattr": (198, 15), "fremovexattr": (199, 16), "tkill": (200, 130),
    "sched_setaffinity": (203, 122), "semtimedop": (220, 192), "tgkill": (234, 131),
    "utimes": (235, None), "mq_open": (240, 180), "mq_unlink": (241, 181), "add_key": (248, 217),
    "request_key": (249, 218), "keyctl": (250, 219), "ioprio_set": (251, 30),
    "inotify_add_watch": (254, 27), "openat": (257, 56), "fchownat": (260, 54),
    "futimesat": (261, None), "unlinkat": (263, 35), "linkat": (265, 37), "fchmodat": (268, 53),
    "unshare": (272, 97), "utimensat": (280, 88), "inotify_init1": (294, 26),
    "rt_tgsigqueueinfo": (297, 240), "perf_event_open": (298, 241), "prlimit64": (302, 261),
    "open_by_handle_at": (304, 265), "sendmmsg": (307, 269), "setns": (308, 268),
    "sched_setattr": (314, 274), "seccomp": (317, 277), "bpf": (321, 280),
    "execveat": (322, 281), "userfaultfd": (323, 282), "statx": (332, 291),
    "memfd_create": (319, 279), "fork": (57, None), "setsockopt": (54, 208),
}
# From 424 on, every architecture uses the same numbers.
_COMMON = {
    "pidfd_send_signal": 424, "io_uring_setup": 425, "open_tree": 428, "move_mount": 429,
    "fsopen": 430, "fspick": 433, "clone3": 435, "openat2": 437, "mount_setattr": 442,
    "landlock_create_ruleset": 444, "landlock_add_rule": 445, "landlock_restrict_self": 446,
    "fchmodat2": 452, "pidfd_open": 434,
}
# fmt: on

# Later calls add new ways to change file attributes, and whatever else is yet to come.
FIRST_UNREVIEWED = 463

_COLUMN = 1 if MACHINE == "aarch64" else 0
NUMBERS = _COMMON | {name: number for name, row in _TABLE.items() if (number := row[_COLUMN])}
