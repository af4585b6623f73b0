"""The output formats that were observed from Claude Code 2.1, Codex 0.182 and Gemini CLI 0.72.

Each method returns a shell command that prints events. Each call has 1,000 input, 400 cached and 200 output tokens.
"""

import json
import shlex


def build_print_command(*events, path=None):
    redirection = f' >>"{path}"' if path else ""
    return f"printf '%s\\n' {shlex.join(map(json.dumps, events))}{redirection}"


class ClaudeCodeOutput:
    preset, executable, model, tool = "claude-code", "claude", "claude-haiku-4-5", "Bash"

    def print_reply(self, number, text, command=None):
        usage = {"input_tokens": 1000, "cache_read_input_tokens": 400, "output_tokens": 1}
        message = {"id": f"msg_{number}", "model": self.model, "usage": usage}
        blocks = [{"type": "text", "text": text}]
        if command:
            blocks.append(
                {"type": "tool_use", "id": f"call_{number}", "name": self.tool, "input": {"command": command}}
            )
        stream_event = {"type": "stream_event", "api_message_id": message["id"]}
        return build_print_command(
            stream_event | {"event": {"type": "message_start", "message": message | {"content": []}}},
            *({"type": "assistant", "message": message | {"content": [block]}} for block in blocks),
            stream_event | {"event": {"type": "message_delta", "usage": {"output_tokens": 200}}},
        )

    def print_tool_result(self, number, text):
        block = {"type": "tool_result", "tool_use_id": f"call_{number}", "content": [{"type": "text", "text": text}]}
        return build_print_command({"type": "user", "message": {"role": "user", "content": [block]}})

    def print_result(self, call_count, text="", error="", **fields):
        usage = {"inputTokens": 1000, "cacheReadInputTokens": 400, "outputTokens": 200}
        model_usage = {self.model: {name: count * call_count for name, count in usage.items()}}
        event = {"type": "result", "subtype": "success", "is_error": bool(error), "result": error or text}
        return build_print_command(event | {"modelUsage": model_usage} | fields)


class CodexOutput:
    preset, executable, model, tool = "codex", "codex", "gpt-5", "command_execution"

    def print_reply(self, number, text, command=None):
        payload = {"response_id": f"resp_{number}", "model": self.model, "usage": self._build_usage(1)}
        events = [{"type": "item.completed", "item": {"id": f"text_{number}", "type": "agent_message", "text": text}}]
        if command:
            item = {"id": f"call_{number}", "type": self.tool, "command": command, "aggregated_output": ""}
            events.append({"type": "item.started", "item": item | {"status": "in_progress"}})
        log_command = build_print_command(
            {"type": "token_usage_record", "payload": payload}, path="$CODEX_HOME/a.jsonl"
        )
        return f"{log_command}; {build_print_command(*events)}"

    def print_tool_result(self, number, text):
        item = {"id": f"call_{number}", "type": self.tool, "aggregated_output": text, "status": "completed"}
        return build_print_command({"type": "item.completed", "item": item})

    def print_result(self, call_count, text="", error=""):
        if error:
            return build_print_command({"type": "turn.failed", "error": {"message": error}})
        return build_print_command({"type": "turn.completed", "usage": self._build_usage(call_count)})

    def _build_usage(self, call_count):
        usage = {"input_tokens": 1400, "cached_input_tokens": 400, "output_tokens": 200, "reasoning_output_tokens": 50}
        return {name: count * call_count for name, count in usage.items()}


class GeminiOutput:
    preset, executable, model, tool = "gemini", "gemini", "gemini-2.5-pro", "run_shell_command"

    def print_reply(self, number, text, command=None):
        tokens = {"input": 1400, "output": 150, "cached": 400, "thoughts": 50, "total": 1600}
        record = {"id": f"reply_{number}", "type": "gemini", "model": self.model, "tokens": tokens}
        fragments = text[: len(text) // 2], text[len(text) // 2 :]
        events = [{"type": "message", "role": "assistant", "content": part, "delta": True} for part in fragments]
        if command:
            call = {"tool_name": self.tool, "tool_id": f"call_{number}", "parameters": {"command": command}}
            events.append({"type": "tool_use"} | call)
        # The log repeats a message whenever the status of its tool call changes.
        return f"{build_print_command(record, record, path='$GEMINI_CLI_HOME/a.jsonl')}; {build_print_command(*events)}"

    def print_tool_result(self, number, text):
        event = {"type": "tool_result", "tool_id": f"call_{number}", "status": "success", "output": text}
        return build_print_command(event)

    def print_result(self, call_count, text="", error="", other_models=None):
        """`other_models` maps a model's name to its number of calls."""
        tokens = {"total_tokens": 1600, "input_tokens": 1400, "output_tokens": 150, "cached": 400, "input": 1000}
        models = {
            model: {name: count * model_call_count for name, count in tokens.items()}
            for model, model_call_count in ({self.model: call_count} | (other_models or {})).items()
        }
        status = {"status": "error", "error": {"message": error}} if error else {"status": "success"}
        return build_print_command({"type": "result", "stats": {"models": models}} | status)
