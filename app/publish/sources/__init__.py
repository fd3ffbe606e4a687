"""Each kind of request into a `Batch`. A source only decodes; every rule is the pipeline's."""
