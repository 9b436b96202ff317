"""A compilation in a forked process."""

import os
import time

import pytest
import support  # noqa: F401

from ninetoothed_spec.compat import screening


def test_a_crash_becomes_an_error_and_prints_nothing(capfd):
    def crash():
        os.write(2, b"Assertion failed")
        os.abort()

    with pytest.raises(screening.CompilerCrashError, match="exit code -6"):
        screening.screen(crash)

    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("rest", [lambda: None, lambda: 1 / 0, lambda: time.sleep(60)])
def test_anything_else_is_left_to_the_caller(monkeypatch, tmp_path, rest):
    monkeypatch.setattr(screening, "_MAX_SECONDS", 1)
    screening.screen(lambda: ((tmp_path / "ran").touch(), rest()))

    assert (tmp_path / "ran").exists()
