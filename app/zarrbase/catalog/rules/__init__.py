"""The rules that folders have, schemas and quotas, as each write applies them."""
