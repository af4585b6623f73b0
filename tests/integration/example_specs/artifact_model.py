"""A fake Messages API that selects each reply by the requested artifact, independently of request order."""

import re

from tests.fakes.messages_api import (
    FakeMessagesAPI,
    extract_request_text,
    get_tool_names,
    make_error_response,
    make_model_response,
    make_report_call,
    make_text_block,
    make_tool_call,
    make_write_call,
)


class FakeArtifactModel(FakeMessagesAPI):
    def __init__(self):
        super().__init__(self._build_artifact_reply)
        self._content_by_artifact = {}

    def set_artifact_contents(self, **content_by_artifact):
        """Set the content to write for each artifact named by a keyword.

        A value is the content itself, a list with one content per request, or a function from the prompt to the
        content. The content of `code`, the whole-tree artifact, maps paths to file texts.
        """
        self._content_by_artifact |= content_by_artifact

    def get_prompts(self, artifact):
        """Return the text of each request to write `artifact`, excluding the last turns of whole-tree tasks."""
        return [
            extract_request_text(request)
            for request in self.requests
            if artifact in _get_requested_artifacts(request) and not _is_last_turn(request)
        ]

    def _build_artifact_reply(self, request):
        if _is_last_turn(request):
            return make_model_response(make_text_block("That is all."))
        prompt, blocks = extract_request_text(request), []
        for artifact in _get_requested_artifacts(request):
            content = self._content_by_artifact.get(artifact)
            if not content:
                return make_error_response(400, f"the test has no remaining content for artifact `{artifact}`")
            if isinstance(content, list):
                content = content.pop(0)
            elif callable(content):
                content = content(prompt)
            if artifact == "code":
                blocks += [make_tool_call("create_file", path=path, content=code) for path, code in content.items()]
            else:
                blocks.append(make_write_call(artifact, content))
        open_note_numbers = map(int, re.findall(r"^Note (\d+) \(open", prompt, re.MULTILINE))
        return make_model_response(*blocks, make_report_call("Done.", done=open_note_numbers))


def _get_requested_artifacts(request):
    tool_names = get_tool_names(request)
    if "create_file" in tool_names:
        return ["code"]
    return [name.removeprefix("write_") for name in tool_names if name.startswith("write_")]


def _is_last_turn(request):
    """Return True for the follow-up request of a whole-tree task.

    The engine cannot detect that such a task is complete, so the model must end it with a reply without tool calls.
    """
    return _get_requested_artifacts(request) == ["code"] and len(request["messages"]) > 1
