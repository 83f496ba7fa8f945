"""The HTTP service: a thin router per resource."""
