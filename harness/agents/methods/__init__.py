"""Agents that put each question to a model directly, with no sandbox and no tools."""
