"""Joins many files along one dimension into one dataset."""
