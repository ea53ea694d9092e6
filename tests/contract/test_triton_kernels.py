from tests.triton.programs import PLAIN


def test_a_fresh_machine_gets_the_same_cubins_without_compiling_or_torch(triton_machine):
    first = triton_machine().run(PLAIN, 16, 32, 64, 128)
    assert (first.report["compiled"], first.outcomes()) == (4, {"triton miss": 4})
    second = triton_machine().run(PLAIN, 16, 32, 64, 128)
    assert (second.report["compiled"], second.outcomes()) == (0, {"triton hit": 4})
    assert second.report["cubins"] == first.report["cubins"]
    assert len(set(first.report["cubins"])) == 4
    assert not first.report["imported_torch"]
    assert not second.report["imported_torch"]
    assert first.warnings == second.warnings == []
