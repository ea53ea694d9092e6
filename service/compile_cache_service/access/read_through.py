"""Sets and lists the links by which one namespace also reads another."""

import time

from compile_cache.protocol.access import ReadThrough, ReadThroughs
from compile_cache.protocol.names import parse_namespace
from compile_cache_service.access import audit
from compile_cache_service.access.caller import Caller
from compile_cache_service.access.control import AccessControl
from compile_cache_service.access.policy import Linked
from compile_cache_service.errors import Ambiguous, Invalid, NotFound, parse_or_invalid
from compile_cache_service.storage.backend import Backend


def link(
    backend: Backend, access: AccessControl, caller: Caller, request: ReadThrough
) -> ReadThrough:
    namespace = parse_or_invalid(parse_namespace, request.namespace)
    trusted = (
        None if request.trusted is None else parse_or_invalid(parse_namespace, request.trusted)
    )
    caller.require_somewhere("admin")
    policy = access.latest(caller)
    current = policy.links.get(namespace)
    if trusted is not None:
        # One namespace will run the other's code, and the other will show it its entries.
        caller.require("admin", namespace)
        caller.require("admin", trusted)
        if refusal := policy.link_error(namespace, trusted):
            raise Invalid(refusal)
    else:
        # Either side may end it.
        if current is None or not caller.may("admin", current):
            caller.require("admin", namespace)
        if current is None:
            raise NotFound(f"the namespace {namespace} does not read through to another")
    # It must sort after every change so far, even one from a clock that runs ahead.
    at = max(time.time(), policy.changed_at + 0.001)
    policy = access.commit(Linked(at=at, namespace=namespace, trusted=trusted))
    action = "read-through set" if trusted else "read-through remove"
    audit.record(backend, caller, action, {"namespace": namespace, "trusted": trusted or current})
    if policy.links.get(namespace) != trusted:
        raise Ambiguous("the links were changed at the same time; see `cachectl read-through list`")
    return ReadThrough(namespace, trusted)


def listing(access: AccessControl, caller: Caller) -> ReadThroughs:
    return ReadThroughs(
        [
            ReadThrough(namespace, trusted)
            for namespace, trusted in sorted(access.latest(caller).links.items())
            if caller.may("read", namespace) or caller.may("admin", trusted)
        ]
    )
