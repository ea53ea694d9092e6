"""Checks and normalises the filters of a purge or a pin."""

from compile_cache.protocol.admin import Purge
from compile_cache.protocol.inventory import KINDS
from compile_cache.protocol.names import parse_namespace
from compile_cache.store_format.records import Selector, fold_label
from compile_cache_service.cache.key_prefix import resolve_key
from compile_cache_service.errors import Invalid, parse_or_invalid
from compile_cache_service.storage.backend import Backend


def namespaces_of(namespace: str | None) -> list[str] | None:
    return None if namespace is None else [parse_or_invalid(parse_namespace, namespace)]


def optional_label(name: str, text: str | None, action: str = "match") -> str | None:
    # An unset shell variable must not turn into "no filter".
    if text is not None and not text.strip():
        raise Invalid(f"the {name} to {action} is empty")
    return text and fold_label(text)


def selector_for(backend: Backend, request: Purge, resolved_key: str | None = None) -> Selector:
    """Returns a purge's filters. `resolved_key` is the whole key, if an earlier step found it."""

    def label(name: str, text: str | None) -> str | None:
        return optional_label(name, text, "purge")

    key = request.key
    if key is not None:
        key = resolved_key or resolve_key(backend, key, namespaces_of(request.namespace))
    selector = Selector(
        key=key,
        namespace=None
        if request.namespace is None
        else parse_or_invalid(parse_namespace, request.namespace),
        kind=label("kind", request.kind),
        job=label("job", request.job),
        writer=label("writer", request.writer),
        torch_version=label("torch version", request.torch_version),
        older_than_seconds=request.older_than_seconds,
    )
    if selector.kind not in (None, *KINDS):
        _require_stored_kind(backend, selector)
    if request.all and selector != Selector():
        raise Invalid("a purge takes either filters or 'all', not both")
    if not request.all and selector == Selector():
        raise Invalid("a purge needs at least one filter, or 'all'")
    return selector


def _require_stored_kind(backend: Backend, selector: Selector) -> None:
    """Refuses a mistyped kind, which would purge nothing and look like success."""
    stored = {t.kind for t in backend.index.usage() if selector.namespace in (None, t.namespace)}
    if selector.kind not in stored:
        kinds = ", ".join(sorted({*KINDS, *stored}))
        raise Invalid(f"there is no kind {selector.kind!r}; the kinds are {kinds}")
