"""The Linux system calls that confine a `process` sandbox. The supervisor imports this, so it must load quickly."""

import ctypes
import os
import sys

_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 1, 32, 4096, 16384, 1 << 19
_MS_NOSUID_NODEV_NOEXEC = 2 | 4 | 8
_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 4, 36, 38
_CAPABILITY_VERSION_3 = 0x20080522
_ESCAPE_CAPABILITIES = {
    "DAC_READ_SEARCH": 2,
    "SYS_MODULE": 16,
    "SYS_RAWIO": 17,
    "SYS_PTRACE": 19,
    "SYS_ADMIN": 21,
    "PERFMON": 38,
    "BPF": 39,
    "CHECKPOINT_RESTORE": 40,
}
"""The capabilities with which root could undo a mount or read another process."""
_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446
_LANDLOCK_ACCESS_FS_REFER, _LANDLOCK_RULE_PATH_BENEATH = 1 << 13, 1

_libc = ctypes.CDLL(None, use_errno=True)


def _call_libc(name: str, *arguments: object) -> int:
    result = getattr(_libc, name)(*(ctypes.c_ulong(value) if isinstance(value, int) else value for value in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return int(result)


def _write_text(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())


def unshare_namespaces() -> None:
    """Enter a new mount namespace, and make the next child the first process of a new PID namespace."""
    flags, uid, gid = os.CLONE_NEWNS | os.CLONE_NEWPID, os.geteuid(), os.getegid()
    try:
        # Root does without a user namespace, in which it would lose access to other users' files.
        os.unshare(flags)
    except PermissionError:
        os.unshare(flags | os.CLONE_NEWUSER)
        _write_text("/proc/self/setgroups", "deny")
        _write_text("/proc/self/uid_map", f"{uid} {uid} 1")
        _write_text("/proc/self/gid_map", f"{gid} {gid} 1")


def apply_mounts(read_only_paths: list[str], hidden_paths: list[str], exposed_paths: dict[str, bool]) -> None:
    """Mount the sandbox's view. `exposed_paths` maps directories inside `hidden_paths` to whether they are writable."""
    _mount(None, "/", _MS_REC | _MS_SLAVE)
    _mount("proc", "/proc", _MS_NOSUID_NODEV_NOEXEC, "proc")
    descriptors = {path: os.open(path, os.O_PATH) for path in exposed_paths}
    for path in filter(os.path.exists, read_only_paths):
        _mount(path, path, _MS_BIND | _MS_REC)
        _remount_read_only(path)
    hidden_directories = []
    for path in filter(os.path.exists, hidden_paths):
        if os.path.isdir(path):
            _mount("tmpfs", path, 0, "tmpfs")
            hidden_directories.append(path)
        else:
            _mount(os.devnull, path, _MS_BIND)
    for path, is_writable in exposed_paths.items():
        os.makedirs(path, exist_ok=True)
        _mount(f"/proc/self/fd/{descriptors[path]}", path, _MS_BIND)
        os.close(descriptors[path])
        if not is_writable:
            _remount_read_only(path)
    for path in filter(os.path.ismount, hidden_directories):
        _remount_read_only(path)


def _mount(source: str | None, target: str, flags: int, filesystem: str | None = None) -> None:
    source_name, filesystem_name = (name and os.fsencode(name) for name in (source, filesystem))
    _call_libc("mount", source_name, os.fsencode(target), filesystem_name, flags, None)


def _remount_read_only(path: str) -> None:
    # A user namespace may not clear the flags of a mount that it inherited.
    _mount(None, path, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | os.statvfs(path).f_flag & _MS_NOSUID_NODEV_NOEXEC)


def randomize_next_pid() -> None:
    """Start this namespace's process ids at a random value, so that parallel tasks do not share `/tmp/file.$$`."""
    try:
        with open("/proc/sys/kernel/pid_max", "rb") as file:
            _write_text("/proc/sys/kernel/ns_last_pid", str(int.from_bytes(os.urandom(4)) % int(file.read())))
    except OSError:
        pass


def drop_privileges() -> None:
    """Make this process the reaper of its descendants, and keep them from inspecting it or regaining a capability."""
    _call_libc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    # The effective, permitted and inheritable sets, first for the capabilities below 32 and then for the others.
    header, capability_sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    _call_libc("capget", header, capability_sets)
    mask = sum(1 << number for number in _ESCAPE_CAPABILITIES.values())
    for index in range(6):
        capability_sets[index] &= ~(mask >> 32 * (index // 3))
    _call_libc("capset", header, capability_sets)
    _call_libc("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def try_enter_landlock_domain() -> bool:
    """Keep descendants from reading the environment and memory of other processes. Return False if unsupported.

    Any Landlock domain has that effect. This one restricts no file, because Landlock cannot exclude one directory
    without making its ancestors, such as /tmp and the home directory, read-only.
    """
    access = _LANDLOCK_ACCESS_FS_REFER.to_bytes(8, sys.byteorder)
    try:
        ruleset = _call_libc("syscall", _LANDLOCK_CREATE_RULESET, access, len(access), 0)
        rule = access + os.open("/", os.O_PATH).to_bytes(4, sys.byteorder)
        _call_libc("syscall", _LANDLOCK_ADD_RULE, ruleset, _LANDLOCK_RULE_PATH_BENEATH, rule, 0)
        _call_libc("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)
    except OSError:
        return False
    return True


def conceal_own_environment() -> None:
    """Keep other processes of this user from reading this one's environment. `os.environ` keeps its values."""
    if sys.platform == "linux":
        _call_libc("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)
        return
    # `ps` reads the block that the process started with, so move each variable to the heap and erase the original.
    entries = ctypes.POINTER(ctypes.c_void_p).in_dll(_libc, "environ")
    for index in range(sys.maxsize):
        if not (address := entries[index]):
            return
        _libc.strdup.restype = ctypes.c_void_p
        entries[index] = _libc.strdup(ctypes.c_void_p(address))
        ctypes.memset(address, 0, len(ctypes.string_at(address)))
