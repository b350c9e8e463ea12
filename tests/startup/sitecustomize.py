"""`make test` puts this on the path, so that it runs in every process that the tests start.

Importing torch makes millions of objects, and searching them for garbage is slow.
"""

import atexit
import gc

gc.set_threshold(50_000, 20, 100)
atexit.register(gc.freeze)
