"""A planted fault: the library without anything that keeps a program's accesses in order."""

import contextlib
from unittest import mock

from ninetoothed_spec.passes.forward import Forward
from ninetoothed_spec.passes.order import Order


@contextlib.contextmanager
def without_barriers():
    def leave(self, kernel, facts):
        return kernel, []

    with mock.patch.object(Order, "apply", leave), mock.patch.object(Forward, "apply", leave):
        yield
