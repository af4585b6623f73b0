"""The root command group. A command's module is imported only when that command is used."""

import sys
from importlib import import_module
lazy from difflib import get_close_matches

import click
lazy from click.shell_completion import CompletionItem

from gitflow_zoo.cli import console
lazy from gitflow_zoo.cli.verbose_logging import log_to_stderr

COMMAND_SECTIONS: dict[str, dict[str, tuple[str, str]]] = {
    "Start": {
        "check": ("commands.check:check", "Validate specs and zoo.yml."),
        "run": ("commands.start:run", "Start a run here."),
        "fork": ("commands.fork:fork", "Try a change from one task on, in a copy of a run."),
        "dispatch": ("commands.start:dispatch", "Start a run in GitHub Actions."),
        "chat": ("commands.chat:chat_command", "Start a run by chatting with a model."),
    },
    "Review": {
        "show": ("commands.artifacts:show", "Print an artifact."),
        "diff": ("commands.artifacts:diff", "Show what changed in this round."),
        "edit": ("commands.artifacts:edit", "Change an artifact in your editor."),
        "approve": ("commands.review:approve", "Accept the work at a gate."),
        "reject": ("commands.review:reject", "Have the work redone, with notes."),
        "deny": ("commands.review:deny", "Stop the work at a gate."),
        "answer": ("commands.review:answer", "Answer an agent's question."),
        "submit": ("commands.review:submit", "Submit a human stage's output files."),
    },
    "Control": {
        "sync": ("commands.control:sync", "Do a run's pending work. Safe at any time."),
        "continue": ("commands.control:continue_", "Resume a paused run."),
        "rerun": ("commands.control:rerun", "Rerun a task and the tasks that it affects."),
        "update": ("commands.control:update", "Move a run onto the tip of its base branch."),
        "resolve": ("commands.control:resolve", "Record the outcome of a task in doubt."),
        "cancel": ("commands.control:cancel", "Stop a run and close its gates."),
    },
    "Inspect": {
        "status": ("commands.query:status", "Show a run's status and next steps."),
        "list": ("commands.overview:list_", "List the runs, and what they wait for."),
        "stats": ("commands.overview:stats", "Show rounds, approvals, waiting time and cost."),
        "log": ("commands.query:log", "Show a run's event log."),
        "transcript": ("commands.query:transcript", "Show what an agent was sent, and what it did."),
        "graph": ("commands.graph:graph", "Draw a spec or a run in Mermaid."),
        "export": ("commands.artifacts:export", "Copy a run's artifacts into a directory."),
        "eval": ("commands.evaluate:eval_command", "Test a stage's prompt on past rejections."),
        "verify": ("commands.maintenance:verify", "Check a run's ledger, branches and approvals."),
    },
    "Set up": {
        "init": ("commands.init:init_command", "Write or refresh the GitHub workflows."),
        "doctor": ("commands.doctor:doctor_command", "Check the repository's setup."),
        "hooks": ("commands.hooks:hooks_group", "Sync after a git merge or push."),
        "serve": ("commands.serve:serve_command", "Receive webhooks, and show runs live."),
        "schema": ("commands.check:schema", "Print the JSON Schema of specs or of zoo.yml."),
        "completion": ("completion:completion", "Print the script that completes commands in a shell."),
        "gc": ("commands.maintenance:gc", "Remove finished gates' branches, and old runs."),
    },
}
"""Maps each help section to its commands, and each command name to its `module:attribute` and its summary."""
_VISIBLE_COMMANDS = {name: entry for section in COMMAND_SECTIONS.values() for name, entry in section.items()}
_ALL_COMMANDS = _VISIBLE_COMMANDS | {"action": ("commands.action:action_command", "")}


class LazyCommandGroup(click.Group):
    """A click group that imports commands on demand and lists them by section in its help."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_VISIBLE_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _ALL_COMMANDS:
            return None
        module_name, _, attribute_name = _ALL_COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(import_module(f"gitflow_zoo.cli.{module_name}"), attribute_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _ALL_COMMANDS and not ctx.resilient_parsing:
            close_matches = get_close_matches(args[0].lower(), _VISIBLE_COMMANDS, 1)
            suggestion = "".join(f" Did you mean {name!r}?" for name in close_matches)
            ctx.fail(f"No such command {args[0]!r}.{suggestion}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _VISIBLE_COMMANDS))
        for title, section in COMMAND_SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        completions = [
            CompletionItem(name, help=entry[1])
            for name, entry in _VISIBLE_COMMANDS.items()
            if name.startswith(incomplete)
        ]
        return completions + click.Command.shell_complete(self, ctx, incomplete)

    def run_command_line(self, arguments: list[str]) -> None:
        """Run `arguments` like `click.Group.main`, but let `KeyboardInterrupt` and `BrokenPipeError` propagate.

        click would exit with 1 for both, which is the exit code of a failed run.
        """
        self._main_shell_completion({}, "zoo")
        try:
            with self.make_context(console.get_program_invocation(), arguments) as ctx:
                self.invoke(ctx)
        except click.exceptions.Exit as exit_request:
            sys.exit(exit_request.exit_code)
        except click.ClickException as error:
            if isinstance(error, click.NoSuchOption) and error.option_name == "--verbose":
                hint = f"--verbose goes before the command: {console.get_program_invocation()} --verbose ..."
                error = click.UsageError(hint, error.ctx)
            error.show()
            sys.exit(2)
        except click.Abort:
            raise KeyboardInterrupt from None


@click.group(cls=LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="gitflow-zoo", message="zoo %(version)s")
@click.option("--verbose", is_flag=True, help="Log git commands, requests, decisions and timings to standard error.")
@click.pass_context
def zoo(context: click.Context, verbose: bool) -> None:
    """Run multi-stage AI workflows on a Git repository, with pull requests as gates.

    The exit code is 1 for a failed run and 2 for an error. A waiting run is not a failure.
    """
    if verbose:
        context.with_resource(log_to_stderr())
