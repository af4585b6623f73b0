"""Access to a real git repository for the simulated users and the invariant checks.

It reads and writes loose objects and refs directly, because a git process for each operation would dominate the
cost of a schedule. It shares no code with the store under test.
"""

import hashlib
import os
import zlib

from tests.fakes.github.bare_repository import BareRepository


class LooseObjectRepository(BareRepository):
    """A repository whose trees have no subdirectories.

    With `shared_objects_directory`, it uses another repository's objects, so a fetch or push only has to copy refs.
    """

    def __init__(self, path, clock, shared_objects_directory=None, config=""):
        self.path, self.clock, self.pusher_logins = path, clock, []
        (path / "refs/heads").mkdir(parents=True, exist_ok=True)
        if shared_objects_directory:
            (path / "objects").symlink_to(shared_objects_directory)
        else:
            (path / "objects").mkdir(exist_ok=True)
        (path / "HEAD").write_text("ref: refs/heads/main\n")
        (path / "config").write_text(f"[core]\nrepositoryformatversion = 0\nbare = {path.name != '.git'}\n{config}")
        self._object_cache, self._parent_cache, self._conflict_cache = {}, {}, {}

    def run_git_unchecked(self, *args, **options):
        return super().run_git_unchecked(*args, GIT_COMMITTER_DATE=f"{int(self.clock.epoch_seconds)} +0000", **options)

    def run_git(self, *args, **options):
        if args[0] == "update-ref" and args[1] != "--create-reflog":
            return self.set_ref(args[2], None) if args[1] == "-d" else self.set_ref(*args[1:])
        return super().run_git(*args, **options)

    def list_pushers(self):
        return self.pusher_logins

    def list_refs(self, prefix):
        root_directory = f"{self.path}/{prefix}"
        refs, directories = {}, [root_directory] * os.path.isdir(root_directory)
        for directory in directories:
            for entry in os.scandir(directory):
                if entry.is_dir():
                    directories.append(entry.path)
                else:
                    with open(entry, "rb", buffering=0) as file:
                        refs[entry.path[len(root_directory) + 1 :]] = file.read(40).decode()
        return dict(sorted(refs.items()))

    def set_ref(self, ref, commit):
        ref_path = self.path / ref
        ref_path.parent.mkdir(parents=True, exist_ok=True)
        ref_path.write_text(f"{commit}\n") if commit else ref_path.unlink()

    def read_branch_heads(self):
        return self.list_refs("refs/heads")

    def has_commit(self, commit):
        return os.path.exists(f"{self.path}/objects/{commit[:2]}/{commit[2:]}")

    def read_object(self, oid):
        if oid not in self._object_cache:
            encoded_object = zlib.decompress((self.path / "objects" / oid[:2] / oid[2:]).read_bytes())
            self._object_cache[oid] = encoded_object.partition(b"\0")[2]
        return self._object_cache[oid]

    def read_commit_header(self, commit, field):
        lines = self.read_object(commit).partition(b"\n\n")[0].decode().split("\n")
        return [line.partition(" ")[2] for line in lines if line.startswith(field)]

    def _get_parents(self, commit):
        if commit not in self._parent_cache:
            self._parent_cache[commit] = self.read_commit_header(commit, "parent")
        return self._parent_cache[commit]

    def find_reachable_commits(self, *tips):
        reachable_commits, stack = set(), list(tips)
        while stack:
            if (commit := stack.pop()) not in reachable_commits:
                reachable_commits.add(commit)
                stack += self._get_parents(commit)
        return reachable_commits

    def has_ancestor(self, tip, commit):
        return commit in self.find_reachable_commits(tip)

    def get_tree(self, commit):
        return self.read_commit_header(commit, "tree")[0]

    def read_files(self, commit):
        return self.read_tree_files(self.get_tree(commit))

    def read_tree_files(self, tree):
        files, tree_data = {}, self.read_object(tree)
        while tree_data:
            entry, _, tree_data = tree_data.partition(b"\0")
            file_name = entry.partition(b" ")[2].decode()
            files[file_name], tree_data = self.read_object(tree_data[:20].hex()).decode(), tree_data[20:]
        return files

    def create_commit(self, parent, files, message, user):
        files = (self.read_files(parent) if parent else {}) | files
        entries = [
            b"100644 %s\0%s" % (name.encode(), bytes.fromhex(self._write_object("blob", text.encode())))
            for name, text in sorted(files.items())
            if text is not None
        ]
        tree = self._write_object("tree", b"".join(entries))
        return self._commit_tree(tree, [parent] if parent else [], message, user)

    def _commit_tree(self, tree, parents, message, user):
        signature = f"{user} <{user}@example.com> {int(self.clock.epoch_seconds)} +0000"
        lines = [
            f"tree {tree}",
            *(f"parent {parent}" for parent in parents),
            f"author {signature}",
            f"committer {signature}",
        ]
        return self._write_object("commit", "\n".join([*lines, "", message]).encode())

    def _write_object(self, object_type, data):
        encoded_object = b"%s %d\0%s" % (object_type.encode(), len(data), data)
        oid = hashlib.sha1(encoded_object).hexdigest()
        if not self.has_commit(oid):
            (self.path / "objects" / oid[:2]).mkdir(exist_ok=True)
            (self.path / "objects" / oid[:2] / oid[2:]).write_bytes(zlib.compress(encoded_object, 1))
        return oid
