"""A test project whose `origin` is the fake GitHub or a Gitea repository."""

from tests.support.project import ALICE, ProjectDriver


class HostedProject(ProjectDriver):
    """A project whose engine uses the token of `engine_login`, or by default that of the Actions bot.

    A call with a login, such as `send_command(..., by="bob")`, uses that user's token.
    """

    def __init__(self, home, github, *, origin=None, engine_login=None, forge="github"):
        self.github, self.engine_login, self.forge = github, engine_login, forge
        super().__init__(home)
        self.clock = getattr(github, "client_clock", self.clock)
        # `create_clone` copies `environ`, so this gives clones the engine's token.
        self.environ |= github.build_environ(engine_login) if engine_login else {}
        origin = origin or str(github.path)
        self.run_git("remote", "add", "origin", origin)
        token = github.build_environ("alice")[f"{forge.upper()}_TOKEN"]
        self.run_git("push", "-q", origin.replace("://", f"://alice:{token}@"), "main:main")

    def build_environ(self, by=ALICE):
        login = by if by and "@" not in by else self.engine_login
        return super().build_environ(by) | (self.github.build_environ(login) if login else self.github.build_environ())

    def run_spec(self, spec=None, params=None, *, run="r1", name="flow"):
        """Start a run as Alice, as a workflow form would, and sync it."""
        if spec is not None:
            self.write_spec(spec, name)
        with self.open_zoo() as zoo:
            zoo.start(name, params or {}, run=run, forge=self.forge, by="alice")
            return zoo.sync(run)

    def read_file(self, path, branch="zoo/r1/main"):
        return self.github.read_file(branch, path)

    def commit_files(self, files, branch=None, **options):
        return self.github.alice.commit_files(branch, files) if branch else super().commit_files(files, **options)
