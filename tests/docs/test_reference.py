from docs.make_reference import PAGE, reference


def test_the_reference_is_current():
    is_current = PAGE.read_text(encoding="utf-8") == reference()
    assert is_current, "docs/reference.md is stale. Run: python docs/make_reference.py"


def test_an_option_has_its_choices_default_and_variable():
    (mode,) = (line for line in reference().splitlines() if line.startswith("| `--mode "))
    assert r"observe\|stop\|heal" in mode and mode.endswith("| heal | `RERAIL_MODE` |")


def test_subcommands_are_listed():
    assert "\n## rerail lab sweep\n" in reference()
