"""The tool with which an agent pauses its task until a person answers."""

from typing import Annotated

from msgspec import Meta, Struct

from gitflow_zoo.agents.tools.base import Tool, define_tool
from gitflow_zoo.core.values import Question
from gitflow_zoo.errors import TaskError


class AskUserArguments(Struct):
    """Ask a person one question, if you cannot find the answer yourself and a wrong guess would waste the work. The
    task pauses, perhaps for days. It then continues with your files and the answer, but without this conversation,
    so first write what you have, and say in the question what you have found."""

    question: Annotated[str, Meta(max_length=4_000)]
    options: Annotated[list[Annotated[str, Meta(max_length=300)]], Meta(max_length=10)] = []


class QuestionTool:
    def __init__(self) -> None:
        self.question: Question | None = None

    def build_tool(self) -> Tool:
        return define_tool("ask_user", AskUserArguments, self._record_question)

    def _record_question(self, arguments: AskUserArguments) -> str:
        if not arguments.question.strip():
            raise TaskError("`question` is empty.")
        text, options = arguments.question.strip(), tuple(filter(None, map(str.strip, arguments.options)))
        # Several calls in one reply become one question, so that none is lost.
        earlier_lines = [*self.question.list_lines(), ""] if self.question else []
        self.question = Question(text="\n".join([*earlier_lines, text]), options=options)
        return "The task pauses until a person answers."
