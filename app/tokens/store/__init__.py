"""What a job keeps on disk: the published Avro store and the private state."""
