from tests.service.conftest import client, new_storage_args, redis_url, s3, server

__all__ = ["client", "new_storage_args", "redis_url", "s3", "server"]
