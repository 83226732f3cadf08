"""Runs a job of the trainer inside this Python: host.py LIBRARY JOB_FILE."""

import ctypes
import os
import signal
import sys


def main() -> None:
    library, job_file = sys.argv[1:]
    # Before PyTorch, which would bring the system's C++ library, and that may be too old.
    trainer = ctypes.CDLL(library)
    from . import requests

    requests.define()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.argv = [""]  # Users' modules may parse it when they are imported.
    sys.exit(
        trainer.cairn_trainer_main(2, (ctypes.c_char_p * 2)(b"cairn-torch", os.fsencode(job_file)))
    )


if __name__ == "__main__":
    main()
