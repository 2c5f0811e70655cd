"""Rows of data and their labels."""
