"""Improving an agent: by a trainer's weights, or by skills that it writes."""
