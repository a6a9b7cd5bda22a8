"""What the tracks of questions share: their files, their tables and their scores."""
