"""The database: its schema, its connections, and what differs between Postgres and SQLite."""
