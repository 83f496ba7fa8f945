"""Requests to the server: connections, logins, batches and retries."""
