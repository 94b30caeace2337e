"""Where the first release kept its codecs. Users' readers and tasks import them from here."""

import sys
from importlib import import_module

for _old in ("documents", "events", "handwriting", "series", "speech", "text"):
    _family = "table" if _old == "series" else _old
    _module = globals()[_old] = import_module(f"seqexp.data.readers.{_family}.codec")
    sys.modules[f"{__name__}.{_old}"] = _module
