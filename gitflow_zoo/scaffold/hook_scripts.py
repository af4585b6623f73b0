"""Templates and checksums of the generated git hook scripts."""

import os
import shlex
import sys
import zlib

GENERATED_HOOK_HEADER = "# Written by `zoo hooks install`. `zoo hooks uninstall` puts back what was here before."
HOOK_LOG_FILENAME = "hooks.log"
HOOK_BACKUP_DIRECTORY_NAME = "hooks.before-zoo"

_READ_CURRENT_BRANCH_COMMAND = "moved=$(git symbolic-ref -q HEAD)"
SYNC_HOOKS = {
    # $1 is 1 after `git merge --squash`, which updates no branch until the following commit.
    "post-merge": f'moved=; [ "$1" = 1 ] || {_READ_CURRENT_BRANCH_COMMAND}',
    "post-commit": _READ_CURRENT_BRANCH_COMMAND,
    "post-receive": "moved=$(cat)",
}
"""Maps each hook that starts a sync to the shell command that sets `$moved` to the updated branches."""

BACKUP_HOOK_LOOKUP_TEMPLATE = f"""\
# Do not edit. Your own lines belong in an executable ../{HOOK_BACKUP_DIRECTORY_NAME}/NAME, which runs first.
theirs="${{0%/*}}"/../{HOOK_BACKUP_DIRECTORY_NAME}/NAME
"""
HOOKS_PATH_LOOKUP_TEMPLATE = """\
# Do not edit. Your own lines belong in NAME in your own hooks directory, which runs first.
theirs=$(git config --type=path --get-all core.hooksPath | grep -v '/zoo/hooks$' | tail -n 1)
theirs=${theirs:-$(git rev-parse --git-common-dir)/hooks}/NAME
"""

_BACKGROUND_SYNC_TEMPLATE = """\
case $moved in {ref_pattern})
    common=$(git rev-parse --path-format=absolute --git-common-dir)
    python={python}
    [ -x "$python" ] || echo "zoo: $python is gone. Run 'zoo hooks install' again." >&2
    # A linked work tree may be removed while the engine is at work.
    if [ -f "$(git rev-parse --git-dir)/commondir" ]; then
        cd "${{common%/.git}}" || exit $status
        unset GIT_DIR GIT_WORK_TREE GIT_COMMON_DIR GIT_INDEX_FILE
    fi
    # With none of git's streams open, so that git does not wait for it.
    (
        trap '' HUP
        if [ -f "$common/zoo/env" ]; then set -a; . "$common/zoo/env"; set +a; fi
        printf '%s\\n' "$moved" | "$python" -P -m gitflow_zoo hooks wake
    ) </dev/null >>"$common/zoo/{log}" 2>&1 &
esac
exit $status
"""


def render_hook_script(name: str, lookup_template: str) -> bytes:
    """Return the script for the hook `name`, which first runs the user's hook of the same name.

    `lookup_template` locates the user's hook: `BACKUP_HOOK_LOOKUP_TEMPLATE` or `HOOKS_PATH_LOOKUP_TEMPLATE`.
    """
    script = f"#!/bin/sh\n{GENERATED_HOOK_HEADER}\n{lookup_template.replace('NAME', name)}"
    if name in SYNC_HOOKS:
        stdin_pipe = "printf '%s\\n' \"$moved\" | " if name == "post-receive" else ""
        script += f'{SYNC_HOOKS[name]}\nstatus=0\n[ ! -x "$theirs" ] || {stdin_pipe}"$theirs" "$@" || status=$?\n'
        # A push to any branch may fire a trigger.
        ref_pattern = "*refs/heads/*" if name == "post-receive" else "*refs/heads/zoo/*"
        script += _BACKGROUND_SYNC_TEMPLATE.format(
            ref_pattern=ref_pattern, python=shlex.quote(sys.executable), log=HOOK_LOG_FILENAME
        )
    else:
        script += '[ ! -x "$theirs" ] || exec "$theirs" "$@"\n'
    return _append_checksum(os.fsencode(script))


def has_valid_hook_checksum(script: bytes) -> bool:
    """Return True if `script` matches its trailing checksum line, which means that it has not been edited."""
    return script == _append_checksum(script.rpartition(b"# checksum ")[0])


def _append_checksum(script: bytes) -> bytes:
    return b"%s# checksum %08x\n" % (script, zlib.crc32(script))
