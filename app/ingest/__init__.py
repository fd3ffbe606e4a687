"""Publishing a batch: schemas, conversion, authorization and delivery. No Flask."""
