"""What tracks share: readers of images, tables and text."""
