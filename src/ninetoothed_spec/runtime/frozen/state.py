"""Whether this process is frozen."""

from __future__ import annotations

import atexit
import os

from ninetoothed_spec.runtime.frozen.background import Background


class _State:
    is_frozen = False

    background: Background | None = None

    def set(self, is_frozen: bool, has_background: bool = False) -> None:
        if self.background and not has_background:
            self.background.stop()

        self.background = (self.background or Background()) if has_background else None
        self.is_frozen = is_frozen

    def after_fork(self) -> None:
        if self.background:
            self.background.start_anew()


STATE = _State()

os.register_at_fork(after_in_child=STATE.after_fork)
atexit.register(lambda: STATE.set(STATE.is_frozen))
