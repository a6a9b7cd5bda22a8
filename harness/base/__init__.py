"""Errors, settings and secrets. It imports nothing else of `harness`."""
