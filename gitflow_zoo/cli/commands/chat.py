"""`zoo chat` and its terminal interface."""

import io
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
lazy import termios

import click

from gitflow_zoo.api import Zoo, select_forge
from gitflow_zoo.chat.budget import ChatBudget
from gitflow_zoo.chat.interactive_tools import InteractiveTools, RunStartMode
from gitflow_zoo.chat.prompt import ChatSpec, build_chat_menu, build_chat_system_prompt, select_chat_agent
from gitflow_zoo.chat.query_tools import RunQueryTools
from gitflow_zoo.chat.user_interface import label_options_with_numbers, normalize_user_input, resolve_selected_option
from gitflow_zoo.cli import completion, console, options
from gitflow_zoo.cli.session import open_zoo, print_run_summary
from gitflow_zoo.cli.upload_consent import call_with_upload_consent, upload_files_option
from gitflow_zoo.core.redaction import collect_secret_values
from gitflow_zoo.core.values import FORGE_DISPLAY_NAMES, ForgeName, is_hosted_forge
from gitflow_zoo.errors import Refused
from gitflow_zoo.spec import loader
from gitflow_zoo.spec.agent_catalog import load_catalog
from gitflow_zoo.views.escaping import sanitize_line, sanitize_text
from gitflow_zoo.views.terminal import BOLD, CYAN, DIM, colorize_text
lazy from gitflow_zoo.chat.conversation import Conversation

_MODEL_OUTPUT_PREFIX = "│ "
_EXIT_COMMANDS = ("/quit", "/exit", "quit", "exit")


@click.command()
@click.argument("specs", metavar="[SPEC]...", nargs=-1, shell_complete=completion.complete_spec_names)
@options.forge_option
@options.github_option
@upload_files_option
@click.option("--dispatch", is_flag=True, help="Start the runs in GitHub Actions, not here.")
@options.create_budget_option("The spending limit of the chat itself. Default: 1.", default=1.0)
def chat_command(
    specs: tuple[str, ...], forge: ForgeName | None, github: bool, upload_files: bool, dispatch: bool, budget: float
) -> None:
    """Start runs by talking to a model, and ask it about their results.

    It offers the chat_tasks of each SPEC, by default of all in specs/. Nothing starts until you have
    confirmed its params, and the model cannot approve or change a run. Ctrl-D or /quit ends the chat.
    """
    if dispatch and forge not in (None, "github"):
        raise Refused(
            f"--dispatch starts runs in GitHub Actions, so it conflicts with --forge {forge}. Keep one of them."
        )
    forge = select_forge(forge, github)
    with Zoo() as zoo:
        chat_specs, catalog = _load_specs(zoo, specs), load_catalog(zoo.root)
        agent = select_chat_agent(catalog, zoo.environ)
        secrets = {
            value
            for chat_spec in chat_specs.values()
            for value in collect_secret_values(chat_spec.workflow, catalog, zoo.environ)
        }
        user_interface, query_tools = TerminalChatInterface(), RunQueryTools(zoo, console.get_program_invocation())
        start_mode = _create_run_start_mode(query_tools, forge, upload_files, dispatch)
        interactive_tools = InteractiveTools(zoo, chat_specs, user_interface, start_mode)
        chat_budget = ChatBudget(budget, user_interface)
        try:
            first_message = _prompt_first_message(user_interface, build_chat_menu(chat_specs), agent.model)
            system_prompt = build_chat_system_prompt(chat_specs, zoo.environ)
            conversation = Conversation(
                system_prompt,
                query_tools.build_tools(),
                interactive_tools,
                user_interface,
                tuple(secrets),
            )
            conversation.run_until_exit(first_message, agent, zoo.environ, chat_budget)
        except EOFError:
            pass
        finally:
            user_interface.write_notice(str(chat_budget))


def _load_specs(zoo: Zoo, spec_names: tuple[str, ...]) -> dict[str, ChatSpec]:
    """Load the specs in `spec_names`. If it is empty, load all in specs/ and skip invalid ones with a warning."""
    specs = {}
    for path in [zoo.resolve_spec_path(spec) for spec in spec_names] or loader.find_spec_files(zoo.root):
        try:
            specs[path.stem] = ChatSpec(path, zoo.load(str(path)))
        except Refused:
            if spec_names:
                raise
            display_path = console.format_display_path(path, zoo.root)
            console.print_warning(f"{display_path} is skipped because it has errors. Run `zoo check` to list them.")
    if not specs:
        raise Refused("There is no valid spec in specs/. Name a file, or run `zoo init --example timed_practice`.")
    return specs


def _prompt_first_message(user_interface: TerminalChatInterface, menu: Mapping[str, str], model: str) -> str:
    """Show `menu` and return the selected entry's message, or the user's own text."""
    user_interface.write_notice(f"You are talking to {model}. Ctrl-D ends the chat.")
    console.print_stdout(f"{colorize_text('What would you like to do?', BOLD)} Pick one, or say it in your own words.")
    labeled_options = label_options_with_numbers(list(menu))
    answer = resolve_selected_option(user_interface.read_answer(labeled_options), labeled_options)
    return menu.get(answer, answer)


def _create_run_start_mode(
    query_tools: RunQueryTools, forge: ForgeName, upload_files: bool, dispatch: bool
) -> RunStartMode:
    if dispatch:
        return RunStartMode(location_description="in GitHub Actions", is_local=False, start_run=_dispatch_run)
    location = f"here, with its gates on {FORGE_DISPLAY_NAMES[forge]}" if is_hosted_forge(forge) else "here"
    start_run = partial(_start_run, query_tools, forge, upload_files)
    return RunStartMode(location_description=location, is_local=True, start_run=start_run)


def _start_run(
    query_tools: RunQueryTools, forge: ForgeName, upload_files: bool, spec: str, params: Mapping[str, str]
) -> str:
    """Start and sync a run, print its summary, and return the tool result for the model."""
    with console.exit_stack, open_zoo() as zoo:
        state = zoo.sync(call_with_upload_consent(partial(zoo.start, spec, params, forge=forge), upload_files).run)
    print_run_summary(state)
    console.print_stdout("")
    return f"The run was started, and the user has seen where it stopped:\n{query_tools.describe_run(state.run)}"


def _dispatch_run(spec: str, params: Mapping[str, str]) -> str:
    """Dispatch a run to GitHub Actions, print its URL, and return the tool result for the model."""
    with Zoo() as zoo:
        run_id, url = zoo.dispatch(spec, params)
    console.print_stdout(f"{colorize_text(run_id, BOLD)} is starting in GitHub Actions.\n  {sanitize_line(url)}")
    return f"Run {run_id} is starting in GitHub Actions, at {url}. It can be read once its job has begun."


class TerminalChatInterface:
    """The chat's terminal I/O. Each line of model output is prefixed, so that it cannot imitate zoo's own output."""

    def __init__(self) -> None:
        self._is_line_open = False
        self._is_interactive = sys.stdin.isatty()
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(errors="replace")
        if self._is_interactive:
            with suppress(ImportError):
                import_module("readline")

    def write_model_text(self, text: str) -> None:
        if text := sanitize_text(text):
            body = text.removesuffix("\n").replace("\n", "\n" + _MODEL_OUTPUT_PREFIX)
            end = "\n" if text.endswith("\n") else ""
            click.echo(("" if self._is_line_open else _MODEL_OUTPUT_PREFIX) + body + end, nl=False)
            self._is_line_open = not end

    def write_notice(self, text: str) -> None:
        self._end_open_line()
        console.print_stderr(colorize_text(console.format_cli_message(text), DIM))

    def read_answer(self, options: Mapping[str, str]) -> str:
        self._end_open_line()
        console.print_stdout_lines(
            f"  {colorize_text(label + ')', CYAN)} {sanitize_line(text)}" for label, text in options.items()
        )
        while not (answer := self._read_line("> ")):
            pass
        return answer

    def read_confirmation(self, headline: str, param_values: Mapping[str, str]) -> str:
        self._end_open_line()
        console.print_stdout(colorize_text(sanitize_line(headline), BOLD))
        for name, value in param_values.items():
            console.print_stdout(f"  {name}: " + sanitize_text(value).replace("\n", "\n    " + _MODEL_OUTPUT_PREFIX))
        if self._is_interactive:
            # Discard type-ahead: a "y" entered before this prompt does not confirm these params.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        return self._read_line("Start it? Type y, n, or what to change: ")

    def _read_line(self, prompt: str) -> str:
        """Read and sanitize one line of input. Raise `EOFError` at the end of input or on an exit command."""
        try:
            line = sanitize_text(input(prompt)).strip().removeprefix("\ufeff")
        except EOFError, KeyboardInterrupt:
            console.print_stdout("")
            raise
        if not self._is_interactive:
            console.print_stdout("")
        if normalize_user_input(line) in _EXIT_COMMANDS:
            raise EOFError
        return line

    def _end_open_line(self) -> None:
        if self._is_line_open:
            self.write_model_text("\n")
