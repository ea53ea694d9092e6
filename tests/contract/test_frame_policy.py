"""What frames may use is what was audited, on this release."""

from compile_cache.hooks import compat
from compile_cache.hooks.frames import audited
from tests.contract import audit


def test_no_allowed_class_or_handler_is_new_or_changed():
    recorded = audit.recorded()
    unread = [name for name, digest in audit.allowed().items() if recorded.get(name) != digest]
    assert unread == [], "see tests/contract/audit.py"


def test_each_release_with_frames_on_has_its_record():
    assert {path.stem for path in audit.RECORD.parent.iterdir()} == set(compat.AUDITED_TORCH)


def test_each_allowed_name_is_in_some_release():
    lines = [line for path in audit.RECORD.parent.iterdir() for line in path.read_text().split()]
    known = {audited.handler_name(audited.variable_name(line)) for line in lines}
    assert (audited.VARIABLES | audited.TORCH_HANDLERS) - known == set()
