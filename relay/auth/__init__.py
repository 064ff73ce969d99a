"""Who is calling, and the token that tells the upstream."""
