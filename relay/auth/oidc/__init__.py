"""`[auth.oidc]`: the relay signs the user in, and keeps the provider's tokens to itself."""
