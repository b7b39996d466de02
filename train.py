"""The same as `corgail train`."""

import sys

from corgail_lightning.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
