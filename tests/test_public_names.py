"""The package exports on purpose."""

import mantlet


def test_each_public_name_loads_and_is_listed():
    assert dir(mantlet) == sorted(mantlet.__all__) == sorted(mantlet._HOMES)
    assert [getattr(mantlet, name).__name__ for name in dir(mantlet)] == dir(mantlet)
