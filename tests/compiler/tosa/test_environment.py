import pytest

from systolab.compiler.errors import InputError
from systolab.compiler.tosa.environment import Environment, attach, attached, look_up

NARROW = Environment("none", ("pro_int",), ("int16", "int4"))


@pytest.mark.parametrize(
    "text",
    [
        "#tosa.target_env<level = none, profiles = [pro_int], extensions = [int16, int4]>",
        '#tosa.target_env<specification_version = "1.0", level = "none",\n'
        "  profiles = [pro_int], extensions = [int4,int16]>",
        str(NARROW),
    ],
)
def test_both_spellings_are_read(text):
    assert Environment.parse(text) == NARROW


def test_the_default_is_8k_with_both_profiles():
    assert attached({}, {}) is None
    assert str(look_up({}, {})) == (
        '#tosa.target_env<specification_version = "1.0", level = "8k", '
        "profiles = [pro_int, pro_fp], extensions = []>"
    )


def test_the_nearest_environment_wins_whole():
    outer, inner = attach({}, NARROW), attach({}, Environment("8k", ("pro_fp",)))
    assert look_up(outer, {}) == NARROW
    assert look_up(outer, inner, {}) == Environment("8k", ("pro_fp",), ())


def test_including_an_extension_brings_its_profile():
    assert NARROW.including("fft") == Environment(
        "none", ("pro_int", "pro_fp"), ("int16", "int4", "fft")
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("level = 4k, profiles = [], extensions = []", "level '4k'; the known ones are 8k, none"),
        ("level = 8k, profiles = [int], extensions = []", "known ones are pro_int, pro_fp"),
        ("level = 8k, profiles = [pro_int], extensions = [int5]", "known ones are int16, int4"),
        ("level = 8k, profiles = [pro_fp], extensions = [int4]", "int4 needs the profile pro_int"),
        ('specification_version = "2.0", level = 8k', "version 2.0 .* 1.0 and 1.1 draft"),
        ("level = 8k, profiles = [pro_int]", "is written like"),
        ("level = [8k], profiles = pro_int, extensions = []", "is written like"),
        ("level = 8k, level = none, profiles = [], extensions = []", "is written like"),
    ],
)
def test_a_wrong_environment_is_refused_with_the_cause(fields, message):
    with pytest.raises(InputError, match=message):
        Environment.parse(f"#tosa.target_env<{fields}>")
