"""Copy a stored run under many ids, with its own commits and a valid ledger for each copy."""

import hashlib
import re
import struct
import zlib
from collections.abc import Sequence
from graphlib import TopologicalSorter

from harness import Sandbox

COMMIT_OBJECT_TYPE = 1


def copy_run(sandbox: Sandbox, template_id: str, run_ids: Sequence[str]) -> None:
    """Create `run_ids` as packed objects and loose refs. `template_id` must occur in its commits only as the run id."""
    ref_lines = sandbox.run_git("for-each-ref", "--format=%(refname) %(objectname)", f"refs/heads/zoo/{template_id}/")
    tips = dict(line.split() for line in ref_lines.splitlines())
    oids = sandbox.run_git("rev-list", *tips.values(), "^main").split()
    commits = {oid: sandbox.run_git("cat-file", "commit", oid) + "\n" for oid in oids}
    # A message can name a commit that is not an ancestor.
    dependencies = {oid: [other_oid for other_oid in oids if other_oid in text] for oid, text in commits.items()}
    sorted_oids = list(TopologicalSorter(dependencies).static_order())
    pack_entries, ref_commands = [], []
    for run_id in run_ids:
        new_oids, chain_digest = {}, ""
        for oid in sorted_oids:
            text = replace_oids(commits[oid].replace(template_id, run_id), new_oids)
            if "\nZoo-Seal: " in text:
                chain_digest = hashlib.sha256((chain_digest + text.split("\n\n")[2]).encode()).hexdigest()[:32]
                text = re.sub(r"(?m)^Zoo-Seal: .*", f"Zoo-Seal: {chain_digest}", text)
            data = text.encode()
            new_oids[oid] = hashlib.sha1(b"commit %d\0%s" % (len(data), data)).hexdigest()
            pack_entries.append(encode_pack_entry(data))
        ref_commands += (
            f"create {ref.replace(template_id, run_id)} {new_oids.get(oid, oid)}\n" for ref, oid in tips.items()
        )
    pack = b"PACK" + struct.pack(">II", 2, len(pack_entries)) + b"".join(pack_entries)
    sandbox.run_git("index-pack", "--stdin", stdin=pack + hashlib.sha1(pack).digest())
    sandbox.run_git("-c", "core.logAllRefUpdates=false", "update-ref", "--stdin", stdin="".join(ref_commands).encode())


def replace_oids(text: str, new_oids: dict[str, str]) -> str:
    for old_oid, new_oid in new_oids.items():
        text = text.replace(old_oid, new_oid)
    return text


def encode_pack_entry(commit: bytes) -> bytes:
    header, remaining_size = bytearray([COMMIT_OBJECT_TYPE << 4 | len(commit) & 0xF]), len(commit) >> 4
    while remaining_size:
        header[-1] |= 0x80
        header.append(remaining_size & 0x7F)
        remaining_size >>= 7
    return bytes(header) + zlib.compress(commit, 1)
