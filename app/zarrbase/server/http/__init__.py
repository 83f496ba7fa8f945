"""What all routes share: dependencies, request parsing, responses and middleware."""
