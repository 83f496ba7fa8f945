"""Authentication and authorization: whose a token is, and what it may do."""
