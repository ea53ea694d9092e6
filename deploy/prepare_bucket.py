"""Creates the bucket of the Compose stack, and waits until SeaweedFS takes writes."""

import os

import boto3


def main() -> None:
    bucket = os.environ["COMPILE_CACHE_S3_BUCKET"]
    s3 = boto3.client("s3", endpoint_url=os.environ["COMPILE_CACHE_S3_ENDPOINT_URL"])
    if bucket not in [each["Name"] for each in s3.list_buckets().get("Buckets", [])]:
        s3.create_bucket(Bucket=bucket)
    # SeaweedFS 4.18 takes one write and then holds the next until 15 s after its start.
    for _ in range(2):
        s3.put_object(Bucket=bucket, Key="ready", Body=b"yes")
    s3.delete_object(Bucket=bucket, Key="ready")


if __name__ == "__main__":
    main()
