"""The `pre-receive` hook that applies `PushRules`, with GitHub's messages.

GitHub puts the two messages about workflows in a ref's status, after `[remote rejected]`. A hook can only print them.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from fnmatch import fnmatch
from pathlib import Path

NULL_OID = "0" * 40
MAX_LISTED_SECRET_COUNT = 5


def run_git(*args):
    return subprocess.run(["git", *args], capture_output=True, check=True).stdout.decode(errors="replace")


def list_blobs(commit, *paths):
    lines = run_git("ls-tree", "-r", "-z", commit, "--", *paths).split("\0")
    return {match[2]: match[1] for line in lines if (match := re.fullmatch(r"\d+ blob (\w+)\t(.+)", line, re.S))}


def iter_new_blobs(tip):
    """Yield the commit, the path and the id of each occurrence of a blob that the push would add."""
    new_oids = set(run_git("rev-list", "--objects", "--no-object-names", tip, "--not", "--all").split())
    for commit in run_git("rev-list", tip, "--not", "--all").split():
        yield from ((commit, path, oid) for path, oid in list_blobs(commit).items() if oid in new_oids)


def check_restrictions(patterns, old_oid, _new_oid, ref):
    if any(fnmatch(ref.removeprefix("refs/heads/"), pattern) for pattern in patterns):
        is_new = old_oid == NULL_OID
        rule = "Cannot create ref due to creations being restricted." if is_new else "Cannot update this protected ref."
        return f"error: GH013: Repository rule violations found for {ref}.\n\n- {rule}\n"
    return None


def check_file_sizes(max_bytes, _old_oid, new_oid, _ref):
    for _, path, oid in iter_new_blobs(new_oid):
        if (size := int(run_git("cat-file", "-s", oid))) > max_bytes:
            return (
                f"error: File {path} is {size / 2**20:.2f} MB; this exceeds GitHub's file size limit of 100.00 MB\n"
                "error: GH001: Large files detected. You may want to try Git Large File Storage."
            )
    return None


def check_workflows(rule, old_oid, new_oid, _ref):
    if os.environ.get("REMOTE_USER", rule["login"]) != rule["login"]:
        return None
    references = [] if old_oid == NULL_OID else [old_oid]
    if not references or rule["allows_merging_default_branch"]:
        references.append(rule["default_branch"])
    known_files = {file for commit in references for file in list_blobs(commit, ".github/workflows").items()}
    for path, oid in list_blobs(new_oid, ".github/workflows").items():
        if (path, oid) not in known_files:
            return (
                f"refusing to allow a GitHub App to create or update workflow `{path}` without `workflows` permission"
            )
    return None


def check_secrets(rule, _old_oid, new_oid, ref):
    locations_by_secret = defaultdict(dict)
    for commit, path, oid in iter_new_blobs(new_oid):
        for line_number, line in enumerate(run_git("cat-file", "blob", oid).split("\n"), 1):
            by_path = f"- commit: {commit}\n           path: {path}:{line_number}"
            for secret in re.findall(rule["pattern"], line):
                locations_by_secret[secret][by_path if rule["location_format"] == "path" else f"- blob id: {oid}"] = 1
    for commit in run_git("rev-list", new_oid, "--not", "--all").split() if rule["scans_messages"] else ():
        for secret in re.findall(rule["pattern"], run_git("cat-file", "commit", commit)):
            locations_by_secret[secret][f"- commit: {commit}"] = 1
    if not locations_by_secret:
        return None
    lines = [
        f"error: GH013: Repository rule violations found for {ref}.\n",
        "- GITHUB PUSH PROTECTION",
        f"  {'—' * 41}",
        "    Resolve the following violations before pushing again\n",
        "    - Push cannot contain secrets\n\n",
        "     (?) Learn how to resolve a blocked push",
        "     https://docs.github.com/code-security/secret-scanning/pushing-a-branch-blocked-by-push-protection\n\n",
    ]
    for index, locations in enumerate(list(locations_by_secret.values())[:MAX_LISTED_SECRET_COUNT]):
        lines += [
            f"      —— {rule['kind']} {'—' * 28}",
            "       locations:",
            *(f"         {location}" for location in locations),
            "\n       (?) To push, remove secret from commit(s) or follow this URL to allow the secret.",
            f"       {rule['unblock_url']}2aUnblock{index}\n",
        ]
    return "\n".join(lines)


CHECKS_BY_RULE = {
    "restricted_branches": check_restrictions,
    "max_file_bytes": check_file_sizes,
    "workflows": check_workflows,
    "secrets": check_secrets,
}


def main():
    rules, log_path = json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2])
    updates = [update for line in sys.stdin if (update := line.split())[1] != NULL_OID]
    log = log_path.read_text() if log_path.exists() else ""
    messages = (
        check(rules[name], *update) for update in updates for name, check in CHECKS_BY_RULE.items() if name in rules
    )
    if len(log.splitlines()) < rules.get("timeout_until_refusal_count", 0):
        message = (
            "Unable to determine if workflow can be created or updated due to timeout; "
            "`workflows` scope may be required."
        )
    else:
        message = next(filter(None, messages), None)
    if message:
        log_path.write_text(f"{log}refused\n")
        sys.exit(message)


if __name__ == "__main__":
    main()
