"""The sections of a prompt that describe the repository and the task's earlier work."""

from collections.abc import Iterator

from gitflow_zoo.agents.prompt_files import PromptFiles, PromptPart, wrap_in_code_fence
from gitflow_zoo.core.text_sanitization import abbreviate_text
from gitflow_zoo.errors import TaskError
from gitflow_zoo.execution.job import Job, SourceChanges
from gitflow_zoo.spec.parsing.file_content import decode_file_content, normalize_line_endings

REVISION_INSTRUCTIONS = (
    "Revise, do not start over: what nobody objected to, and what reviewers edited, stays exactly as it is."
)
MAX_SECTION_CHARACTERS = 40_000
MAX_LISTED_PATH_COUNT = 200
CONTEXT_TOKENS_PER_LISTED_PATH = 200


def render_repository_context(job: Job, context_tokens: int) -> Iterator[str]:
    """Yield the date and, if the stage has a checkout, the repository's instructions and a listing of its files."""
    if job.date:
        yield f"Today's date is {job.date}."
    if not (job.repository and job.stage.checkout):
        return
    if instructions := job.repository.read_instructions():
        name, content = instructions
        if (text := decode_file_content(content).text) is None:
            raise TaskError(f"{name} in the base is not text; correct it")
        text = _abbreviate_section(normalize_line_endings(text), context_tokens, f"Read them in {name}.")
        yield f"# The repository's instructions, from {name}\n{wrap_in_code_fence(text)}"
    if job.can_run_programs or "file_read" in job.stage.requires:
        paths = job.repository.list_paths(min(MAX_LISTED_PATH_COUNT, context_tokens // CONTEXT_TOKENS_PER_LISTED_PATH))
        listing = "\n".join(paths).encode(errors="replace").decode()
        yield f"# The repository's files\nThe listing may be incomplete.\n{wrap_in_code_fence(listing)}"


def render_earlier_work(job: Job, context_tokens: int) -> Iterator[PromptPart]:
    """Yield the previous draft with its summary and diff, and why the previous attempt failed."""
    previous_directory = job.previous_outputs_directory
    if job.is_revision or job.is_resumed:
        title = "Your work so far, which was interrupted" if job.is_resumed else "The previous draft"
        yield f"# {title}\nIt is at the outputs' paths. {REVISION_INSTRUCTIONS}"
        if not job.has_program_agent:
            yield "Change it with edit_file."
            output_paths = [path for binding in job.outputs.values() for path in binding.paths]
            yield from PromptFiles(job, context_tokens).render_paths(output_paths)
        if job.read_source_changes:
            yield from _render_source_changes(job.read_source_changes(), context_tokens)
        elif diff := job.read_draft_diff():
            yield f"What it changes:\n{wrap_in_code_fence(_abbreviate_section(diff, context_tokens))}"
    elif job.has_program_agent and previous_directory.is_dir() and any(previous_directory.iterdir()):
        yield f"# The previous draft\nIt was made from older inputs. For reference, it is in {previous_directory}."
    if job.omitted_draft_paths:
        paths = _abbreviate_section("\n".join(job.omitted_draft_paths), context_tokens)
        yield (
            "# Your changes that were not kept\nThey conflicted with a change to the repository, or were a link, "
            f"a secret or too large. Check these files again.\n{wrap_in_code_fence(paths)}"
        )
    if job.previous_summary:
        summary = _abbreviate_section(job.previous_summary, context_tokens)
        yield f"# The summary of the previous round\n{wrap_in_code_fence(summary)}"
    if job.previous_failure:
        yield f"# Why the previous attempt failed\n{wrap_in_code_fence(job.previous_failure)}"


def _render_source_changes(changes: SourceChanges, context_tokens: int) -> Iterator[str]:
    yield "An earlier run accepted it, and its reviewers will see only what you change."
    introductions = "The inputs have changed since:", "People made these corrections to it. Keep them:"
    for introduction, diff in zip(introductions, changes, strict=True):
        if diff:
            yield f"{introduction}\n{wrap_in_code_fence(_abbreviate_section(diff, context_tokens))}"


def _abbreviate_section(text: str, context_tokens: int, continuation_hint: str = "") -> str:
    """Limit `text` to about a twelfth of the context."""
    return abbreviate_text(text, min(MAX_SECTION_CHARACTERS, context_tokens // 4), continuation_hint)
