"""The gateway under the loads of a real study: many senders, slow links and slow services."""
