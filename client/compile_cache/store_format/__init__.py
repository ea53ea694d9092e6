"""The objects in a folder or a bucket, which the service and jobs both read and write."""
