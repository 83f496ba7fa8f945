"""Converts the results of a search for pandas and xarray."""
