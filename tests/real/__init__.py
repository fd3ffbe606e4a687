"""The gateway under gunicorn, with Apache Kafka, Apicurio Registry and Java clients."""
