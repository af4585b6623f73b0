"""Agents: the agent loop, prompts, model providers and tools."""
