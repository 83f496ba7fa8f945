"""Runs the background work that derives search fields, in a confined worker process."""
