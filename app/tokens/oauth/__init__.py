"""The OAuth2 protocol: building requests, sending them and reading the replies."""
