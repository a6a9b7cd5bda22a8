"""Classification: one label, or several, for an image or a volume."""
