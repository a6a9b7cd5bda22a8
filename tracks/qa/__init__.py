"""Questions in text alone."""
