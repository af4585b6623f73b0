"""The provider for the Chat Completions API, at OpenAI or a compatible server."""
