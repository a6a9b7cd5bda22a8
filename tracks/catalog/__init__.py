"""Find, list, load and prepare tasks, of any track."""
