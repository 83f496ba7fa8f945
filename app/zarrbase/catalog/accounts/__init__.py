"""Users, teams, grants, tokens and browser sessions."""
