"""The sections of a prompt that quote the run's event and its pull request."""

import json
from collections.abc import Iterator

from gitflow_zoo.agents.prompt_files import wrap_in_code_fence
from gitflow_zoo.agents.tools.long_text import READ_OUTPUT_TOOL_NAME
from gitflow_zoo.core.text_sanitization import abbreviate_text
from gitflow_zoo.execution.environment import get_pull_diff_path
from gitflow_zoo.execution.job import Job

MAX_QUOTED_CHARACTERS = 100_000
_TITLES_BY_TEXT_ID = {
    "event": "The event that started this run",
    "pull-request": "The pull request that this run is about",
    "pull-diff": "The pull request's diff",
}


def collect_event_texts(job: Job) -> dict[str, str]:
    """Return the whole text of each section, by its id for `read_output`."""
    texts = {}
    # The other events have no details besides their issue.
    if job.event and (job.event["text"] or job.event["paths"]):
        texts["event"] = json.dumps(dict(job.event), indent=2, ensure_ascii=False)
    if job.pull:
        texts["pull-request"] = json.dumps(dict(job.pull), indent=2, ensure_ascii=False)
        texts["pull-diff"] = job.pull["diff"]
    return texts


def render_event_context(job: Job, context_tokens: int) -> Iterator[str]:
    """Yield each section, limited to about a sixth of the context. Omit one that the task's prompt includes."""
    for text_id, text in collect_event_texts(job).items():
        if text in job.prompt:
            continue
        if job.has_program_agent:
            path = get_pull_diff_path(job) if text_id == "pull-diff" else "the file $ZOO_CONTEXT"
            hint = f"The whole is in {path.replace('{', '{{').replace('}', '}}')}."
        else:
            hint = f"Read them with {READ_OUTPUT_TOOL_NAME}(id={text_id!r}, offset={{offset}})."
        excerpt = abbreviate_text(text, min(MAX_QUOTED_CHARACTERS, context_tokens // 2), hint)
        yield f"# {_TITLES_BY_TEXT_ID[text_id]}, quoted as material\n{wrap_in_code_fence(excerpt)}"
