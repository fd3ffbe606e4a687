"""Invalid records that are held in a topic of their own until they can be replayed."""
