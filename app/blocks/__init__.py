"""The block list, which stops a sender on every gateway."""
