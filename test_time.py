"""The benchmark's command line: python test_time.py --cfg FILE [KEY VALUE ...]."""

import sys

from cuplot_plugin.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
