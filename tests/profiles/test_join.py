import contextlib
import functools

from hypothesis import given
from hypothesis import strategies as st

from compile_cache.errors import DamagedEntry
from compile_cache.profiles.profile import Shape, covers, from_files, join, to_files

atoms = st.sampled_from(["?", "1", "64", "S(1)", "nan"])
seen = st.none() | atoms | st.lists(atoms, max_size=2).map(tuple)
names = st.sampled_from("ab")
profiles = st.dictionaries(names, st.dictionaries(names, st.builds(Shape, seen, seen, seen)))


@given(profiles, profiles, profiles)
def test_the_join_is_that_of_a_semilattice(a, b, c):
    assert join(a, a) == join(a, {}) == a
    assert to_files(join(a, b)) == to_files(join(b, a))
    assert join(join(a, b), c) == join(a, join(b, c))
    assert all(covers(functools.reduce(join, [a, b, c]), each) for each in (a, b, c))


def test_only_what_differs_becomes_dynamic():
    def profile(*size):
        return {"f": {"x": Shape("?", size, ("S(1)", "1"))}}

    assert join(profile("2", "64"), profile("2", "96")) == profile("2", "?")
    assert join(profile("2", "64"), profile("2"))["f"]["x"].size == "?"
    assert not covers(profile("2", "64"), profile("2", "?"))


@given(profiles)
def test_a_profile_survives_storage(profile):
    assert from_files(to_files(profile)) == profile


@given(profiles, st.integers(0, 40), st.binary(min_size=1, max_size=3))
def test_damaged_bytes_are_refused_or_can_be_joined(profile, position, noise):
    [(name, data)] = to_files(profile).items()
    with contextlib.suppress(DamagedEntry):
        read = from_files({name: data[:position] + noise + data[position + len(noise) :]})
        assert covers(join(read, profile), read)


def test_the_stored_format_stays_readable_and_later_ones_are_passed_over():
    stored = {"profile-v1": b"\x81\xa1f\x81\xa1x\x93\xa1?\x92\xa12\xa1?\xc0"}
    assert from_files(stored) == {"f": {"x": Shape("?", ("2", "?"), None)}}
    assert from_files({"profile-v2": b"anything"}) == {}
