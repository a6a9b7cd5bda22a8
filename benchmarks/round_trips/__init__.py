"""Seeded masks and boxes, written by the programs that users use and read by `prepare`."""
