from tests.service.conftest import credentials, redis_url, s3

__all__ = ["credentials", "redis_url", "s3"]
