"""Read a free-text answer as a letter, as yes or no, or as a few words. It knows no track."""
