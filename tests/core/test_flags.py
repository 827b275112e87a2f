import pytest

from qpmihc.core.errors import InputError
from qpmihc.core.flags import Flag, is_withheld, parse_accepted, unsettled


def flag(code, **limits):
    return Flag(code=code, message="A doubt.", **limits)


def test_a_flag_is_accepted_everywhere_or_for_one_name():
    flags = [flag("blurred"), flag("possible_control"), flag("few_cells")]
    accepted = parse_accepted([" Possible-Control = a=1.svs", "blurred"])
    assert accepted == ("blurred", "possible_control=a=1.svs")
    assert unsettled(flags, accepted, "a=1.svs", "P1") == []
    assert unsettled(flags, accepted, "b.svs", "P1") == [flags[1]]
    assert unsettled(flags, ()) == flags[:2]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("blured", "no such flag.*blurred"),
        ("blurred=", "name"),
        ("unmeasured_class", "not measured"),
    ],
)
def test_what_cannot_be_accepted_is_an_error(given, said):
    with pytest.raises(InputError, match=said):
        parse_accepted([given])


def test_a_flag_withholds_only_its_families_classes_and_regions():
    assert is_withheld([flag("scarce_target")], "distances", ["CD8", "K17"])
    assert not is_withheld([flag("scarce_target")], "densities", ["CD8"])
    one_class = [flag("unmeasured_class", classes=["CD8"])]
    assert is_withheld(one_class, "distances", ["K17", "CD8"])
    assert not is_withheld(one_class, "counts", ["CD4"])
    one_region = [flag("partial_margin", region_classes=["Invasive margin"])]
    assert is_withheld(one_region, "shares", ["CD8"], "Invasive margin")
    assert not is_withheld(one_region, "shares", ["CD8"], "Tumor")


def test_flags_of_format_1_open():
    assert Flag.model_validate(
        {"code": "other_stain", "message": "H&E.", "excludes": True}
    ).excludes
