"""Annotation from tables, and setting and reporting on schemas, quotas and space."""
