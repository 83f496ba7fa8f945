"""The routes of the HTTP API, one router for each resource."""
