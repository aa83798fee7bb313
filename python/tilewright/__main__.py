"""The `tilewright` command: the C++ program, told where NVRTC is."""

import os
import sys
from pathlib import Path

from tilewright import _core, _nvrtc


def main() -> None:
    if nvrtc := _nvrtc.load():
        os.environ["TILEWRIGHT_NVRTC"] = nvrtc
    os.execv(Path(_core.__file__).parent / "bin/tilewright", ["tilewright", *sys.argv[1:]])


if __name__ == "__main__":
    main()
