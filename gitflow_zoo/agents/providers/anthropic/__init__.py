"""The provider for the Messages API, at Anthropic, a cloud platform or a compatible server."""
