"""What each action opened and wrote."""
