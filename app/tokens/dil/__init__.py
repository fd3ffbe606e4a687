"""DIL's formats: job files, output columns and jasypt's encrypted values."""
