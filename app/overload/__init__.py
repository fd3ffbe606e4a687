"""How long a post may wait, and what is refused when there is too much to do."""
