"""The `Track` interface, task folders and scores."""
