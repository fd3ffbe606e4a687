"""Shows who is sending, who is silent, and who is stuck and why: `status` and `console`."""
