"""What the hooks can do without is there on just the releases that should have it."""

from importlib.metadata import version

from packaging.version import Version

PRESENT = """
    import importlib, importlib.util
    from compile_cache.hooks import compat
    for module, _ in compat.OPTIONAL.values():
        if importlib.util.find_spec(module):
            importlib.import_module(module)
    rows = compat.OPTIONAL.items()
    report(found=[[name, since, bool(compat.optional(name))] for name, (_, since) in rows])
"""


def test_each_optional_seam_is_present_from_its_release_on(machine):
    release = Version(version("torch")).release
    found = machine().run(PRESENT).report["found"]
    assert found == [[name, since, release >= Version(since).release] for name, since, _ in found]
    assert any(is_present for *_, is_present in found)
