"""The chat's tools that prompt the user: `ask`, and `start_run`, which requires the user's confirmation."""

from collections.abc import Callable, Mapping

from msgspec import Struct

from gitflow_zoo.agents.tools.base import Tool, define_tool
from gitflow_zoo.api import Zoo
from gitflow_zoo.chat.prompt import ChatSpec
from gitflow_zoo.chat.user_interface import (
    ChatInterface,
    label_options_with_letters,
    label_options_with_numbers,
    normalize_user_input,
    resolve_selected_option,
)
from gitflow_zoo.errors import Refused, ZooError
from gitflow_zoo.spec import params
from gitflow_zoo.spec.model import Param, Workflow
from gitflow_zoo.spec.parsing import scalars
from gitflow_zoo.views.escaping import sanitize_text
from gitflow_zoo.views.formatting import format_usd, format_value

CONFIRMATION_ANSWERS = ("y", "yes")


class RunStartMode(Struct, frozen=True, kw_only=True):
    """Where and how runs start. Command-line options determine this, never the model."""

    location_description: str
    is_local: bool
    start_run: Callable[[str, Mapping[str, str]], str]
    """Takes a spec path and params, and returns a description of the run's status for the model."""


class AskArguments(Struct):
    """Ask the person one question, and get their answer. They may pick an option or type anything else. If it is
    about a param, give `spec` and `param`: its choices are then offered for you, and its limits kept. Put
    all that they must know in `question`: text beside this call may not reach them."""

    question: str
    options: list[str] = []
    spec: str = ""
    param: str = ""


class StartRunArguments(Struct):
    """Check the params, ask the person to confirm them and, if they do, start a run and see it to its first stop."""

    spec: str
    params: dict[str, str | int | float | bool | None] = {}


class InteractiveTools:
    """Asks the user questions, and starts the runs that the user confirms."""

    def __init__(
        self, zoo: Zoo, specs: Mapping[str, ChatSpec], interface: ChatInterface, start_mode: RunStartMode
    ) -> None:
        self._zoo, self._specs, self._interface, self._start_mode = zoo, specs, interface, start_mode
        self._started_runs: list[tuple[str, dict[str, str]]] = []
        self._user_input = ""

    def consume_user_input(self) -> str:
        """Return what the user typed in the last call. A model distrusts tool results, so it is not in one."""
        user_input, self._user_input = self._user_input, ""
        return user_input

    def build_tools(self) -> list[Tool]:
        return [
            define_tool("ask", AskArguments, self._ask_question),
            define_tool("start_run", StartRunArguments, self._confirm_and_start_run),
        ]

    def _get_spec(self, name: str) -> ChatSpec:
        if name not in self._specs:
            raise Refused(f"There is no spec {name!r}. There are: {', '.join(self._specs) or 'none'}.")
        return self._specs[name]

    def _ask_question(self, arguments: AskArguments) -> str:
        workflows = (spec.workflow for name, spec in self._specs.items() if arguments.spec in ("", name))
        matching_params = [
            workflow.params[arguments.param] for workflow in workflows if arguments.param in workflow.params
        ]
        param = matching_params[0] if len(matching_params) == 1 else Param()
        option_texts = param.options or [
            text for text in arguments.options if not _find_numeric_param_error(arguments.param, param, text)
        ]
        is_numeric = param.type in ("integer", "number") or any(
            character.isdigit() for character in "".join(option_texts)
        )
        options = label_options_with_letters(option_texts) if is_numeric else label_options_with_numbers(option_texts)
        self._interface.write_model_text(arguments.question.strip() + "\n")
        answer = resolve_selected_option(self._interface.read_answer(options), options)
        while error_message := _find_numeric_param_error(arguments.param, param, answer):
            self._interface.write_notice(f"Try again: {error_message}.")
            answer = resolve_selected_option(self._interface.read_answer({}), options)
        self._user_input = answer.strip()
        return "The person's answer follows." if self._user_input else "The person gave no answer."

    def _confirm_and_start_run(self, arguments: StartRunArguments) -> str:
        spec, start_mode = self._get_spec(arguments.spec), self._start_mode
        # Remove control characters, so that the run gets exactly the values that the user sees and confirms.
        raw_params = {
            name: sanitize_text(value) if isinstance(value, str) else format_value(value)
            for name, value in arguments.params.items()
            if value is not None
        }
        if missing_names := params.find_missing_params(spec.workflow, raw_params):
            raise Refused(f"Still missing: {', '.join(missing_names)}. Ask the person.")
        preview = self._zoo.preview(str(spec.path), raw_params)
        workflow, unmet_requirements = preview.workflow, preview.agent_errors
        if unmet_requirements and start_mode.is_local:
            self._interface.write_notice("\n".join(unmet_requirements))
            raise Refused("\n".join(unmet_requirements))
        budget = format_usd(workflow.budget.usd)
        param_values = _format_param_values(workflow, raw_params)
        headline = f"Ready to start {workflow.id} {start_mode.location_description}, with a budget of {budget}."
        if (workflow.id, param_values) in self._started_runs:
            headline += " This chat has already started one just like it."
        answer = self._interface.read_confirmation(headline, param_values)
        if normalize_user_input(answer) not in CONFIRMATION_ANSWERS:
            self._user_input = answer.strip() or "no"
            return "Nothing was started, as only `y` confirms. The person's answer follows."
        try:
            outcome = start_mode.start_run(str(spec.path), raw_params)
        except (ZooError, OSError) as error:
            self._interface.write_notice(str(error))
            raise
        self._started_runs.append((workflow.id, param_values))
        return f"{outcome}\n\nIt is started, so do not start it again."


def _find_numeric_param_error(name: str, param: Param, text: str) -> str | None:
    """Return the validation error if `text` is a number that `param` does not accept, or else None.

    Text such as "a dozen" is left for the model to interpret; `start_run` validates every value.
    """
    if param.type in ("integer", "number") and scalars.parse_number(normalize_user_input(text)) is not None:
        try:
            params.parse_param_value(name, param, normalize_user_input(text))
        except Refused as error:
            return str(error)
    return None


def _format_param_values(workflow: Workflow, raw_params: Mapping[str, str]) -> dict[str, str]:
    """Return the displayed label and value of every param of `workflow`, including defaults."""
    param_values = {}
    for name, value in params.bind_params(workflow, raw_params).items():
        is_file = workflow.params[name].type == "file" and value is not None
        label = f"{name} (a file, which the run keeps)" if is_file else name
        param_values[label] = "none" if value is None else format_value(value)
    return param_values
