"""When seqexp was first imported, which is before any class that extends it was."""

import time

STARTED = time.time()
