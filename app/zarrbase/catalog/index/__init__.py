"""The SQL that tests a node against a query, which searches and writes both use."""
