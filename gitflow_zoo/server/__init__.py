"""The HTTP server of `zoo serve`: receives webhooks, and serves event streams and a live page."""
