"""What the client shows to a person: tables in notebooks, and progress."""
