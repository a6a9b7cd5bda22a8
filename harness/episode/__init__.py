"""A live run: its tools, its limits and its conversations."""
