"""The bare repository of the fake GitHub, with GitHub's three merge methods."""

import os
import subprocess

from tests.fakes.github.models import ACTIONS_BOT_LOGIN, FakeGitHubError

_RECORD_PUSHER_HOOK = '#!/bin/sh\ncat >/dev/null\necho "$REMOTE_USER" >>pushes\n'


class BareRepository:
    def __init__(self, path, default_branch):
        self.path, self._conflict_cache = path, {}
        path.mkdir(parents=True)
        self.run_git("init", "--bare", "--template=", f"--initial-branch={default_branch}")
        with (path / "config").open("a") as config:
            config.write("[receive]\nautogc = false\nhideRefs = refs/pull\n[uploadpack]\nallowFilter = true\n")
            config.write("allowReachableSHA1InWant = true\n")
        (path / "pushes").touch()
        (path / "hooks").mkdir()
        (path / "hooks/post-receive").write_text(_RECORD_PUSHER_HOOK)
        (path / "hooks/post-receive").chmod(0o755)

    def run_git_unchecked(self, *args, stdin=b"", user="github", **extra_environ):
        environ = {"PATH": os.environ["PATH"], "GIT_DIR": str(self.path), "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            environ |= {f"GIT_{role}_NAME": user, f"GIT_{role}_EMAIL": f"{user}@example.com"}
        environ |= extra_environ
        return subprocess.run(["git", *args], cwd=self.path, input=stdin, env=environ, capture_output=True)

    def run_git(self, *args, **options):
        result = self.run_git_unchecked(*args, **options)
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode().strip()

    def list_pushers(self):
        """Return the login of each push. A push by file path has no user, and is attributed to the Actions bot."""
        return [line or ACTIONS_BOT_LOGIN for line in (self.path / "pushes").read_text().splitlines()]

    def read_branch_heads(self):
        lines = self.run_git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads").splitlines()
        return dict(line.split(" ") for line in lines)

    def set_branch(self, branch, commit):
        self.run_git("update-ref", f"refs/heads/{branch}", commit)

    def has_commit(self, commit):
        return self.run_git_unchecked("cat-file", "-e", f"{commit}^{{commit}}").returncode == 0

    def has_ancestor(self, tip, commit):
        return self.run_git_unchecked("merge-base", "--is-ancestor", commit, tip).returncode == 0

    def create_commit(self, parent, files, message, user):
        index_environ = self._create_temporary_index(parent)
        entries = []
        for path, content in files.items():
            if content is None:
                entries.append(f"0 {'0' * 40}\t{path}\0")
            else:
                data = content.encode() if isinstance(content, str) else content
                entries.append(f"100644 {self.run_git('hash-object', '-w', '--stdin', stdin=data)}\t{path}\0")
        self.run_git("update-index", "-z", "--index-info", stdin="".join(entries).encode(), **index_environ)
        return self._commit_tree(self.run_git("write-tree", **index_environ), [parent] if parent else [], message, user)

    def get_tree(self, commit):
        return self.run_git("rev-parse", f"{commit}^{{tree}}")

    def merge_trees(self, ours, theirs):
        """Return the tree of git's merge of two commits, with any conflict markers, and the conflicted paths."""
        options = ("--write-tree", "--name-only", "--no-messages", "-z")
        result = self.run_git_unchecked("merge-tree", *options, ours, theirs)
        if not result.stdout:
            raise FakeGitHubError(405, "Pull Request is not mergeable", result.stderr.decode())
        tree, *conflicted_paths = filter(None, result.stdout.decode().split("\0"))
        return tree, conflicted_paths

    def has_conflicts(self, base, head):
        """Return True if `head` cannot be merged into `base`. No object is added to the repository."""
        if (base, head) not in self._conflict_cache and not self.has_ancestor(head, base):
            (scratch_directory := self.path / "test-merge-objects").mkdir(exist_ok=True)
            environ = {
                "GIT_OBJECT_DIRECTORY": str(scratch_directory),
                "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(self.path / "objects"),
            }
            result = self.run_git_unchecked("merge-tree", "--write-tree", base, head, **environ)
            self._conflict_cache[base, head] = result.returncode != 0
        return self._conflict_cache.setdefault((base, head), False)

    def merge_commits(self, base, head, method, message, user, *, allow_unsafe_rebase=False):
        """Merge `head` into `base` by `method`, and return the commit for the base branch. No ref is updated.

        A rebase is unsafe if its tree differs from that of a merge. GitHub refuses it, but git does not.
        """
        tree, conflicted_paths = self.merge_trees(base, head)
        if conflicted_paths:
            raise FakeGitHubError(405, "Pull Request is not mergeable")
        if method != "rebase":
            return self._commit_tree(tree, {"merge": [base, head], "squash": [base]}[method], message, user)
        rebased_head = self._rebase_commits(base, head, user)
        if not allow_unsafe_rebase and self.get_tree(rebased_head) != tree:
            raise FakeGitHubError(405, "This branch can't be rebased")
        return rebased_head

    def create_merge_commit(self, tree, parents, files, message, user):
        """Commit `tree`, which comes from `merge_trees`, with the contents of `files` replaced."""
        if files:
            tree = self.get_tree(self.create_commit(self._commit_tree(tree, [], message, user), files, message, user))
        return self._commit_tree(tree, parents, message, user)

    def _rebase_commits(self, base, head, user):
        index_environ = self._create_temporary_index(base)
        for commit in self.run_git("rev-list", "--reverse", "--no-merges", f"{base}..{head}").split():
            patch = self.run_git_unchecked("diff-tree", "-p", "--binary", "--full-index", commit).stdout
            if not patch:
                continue
            if self.run_git_unchecked("apply", "--cached", "--3way", stdin=patch, **index_environ).returncode:
                raise FakeGitHubError(405, "This branch can't be rebased")
            message = self.run_git("log", "-1", "--format=%B", commit)
            base = self._commit_tree(self.run_git("write-tree", **index_environ), [base], message, user)
        return base

    def _create_temporary_index(self, commit):
        """Read `commit` into a temporary index, and return the environment variables that select that index."""
        index_environ = {"GIT_INDEX_FILE": str(self.path / "temporary-index")}
        self.run_git("read-tree", commit or "--empty", **index_environ)
        return index_environ

    def _commit_tree(self, tree, parents, message, user):
        options = [option for parent in parents for option in ("-p", parent)]
        return self.run_git("commit-tree", tree, *options, stdin=message.encode(), user=user)
