"""Who a token belongs to, and what it may do."""
