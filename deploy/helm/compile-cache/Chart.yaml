apiVersion: v2
name: compile-cache
description: A remote cache for torch.compile, on your Redis and S3.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.21.0-0"
