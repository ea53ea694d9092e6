"""Serves the dashboard's files."""

from fastapi import APIRouter

from compile_cache_service.api.context import Context


def dashboard_routes(context: Context) -> APIRouter:
    return APIRouter()
