from hypothesis import given
from hypothesis import strategies as st

from compile_cache.hooks.frames.check.secrets import PublicText

NAMES = {"layer", "output_", "hidden", "a", "b", "c"}
pieces = st.sampled_from(["layer", "output_", "hidden", ".", "_12_", " "])


@given(st.lists(pieces, max_size=20))
def test_text_joined_from_names_is_public(parts):
    assert "".join(parts) in PublicText(NAMES)


@given(st.lists(pieces, max_size=4), st.text("abc", min_size=2) | st.text("0123", min_size=4))
def test_anything_else_in_it_is_not(parts, secret):
    assert "".join([*parts, secret, *parts]) not in PublicText(NAMES)
