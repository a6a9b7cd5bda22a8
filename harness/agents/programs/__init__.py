"""Agent programs by name. Each is installed at a pinned version, and set up for the relay."""
