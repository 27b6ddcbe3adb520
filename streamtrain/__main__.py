"""Where the `streamtrain` command starts, before any large library is imported."""

import sys

from connectors import malloc


def tune_for_a_long_run() -> None:
    """So that the trainer can give back all that it frees. Call it before importing Arrow."""
    malloc.use_one_arena()
    malloc.map_large_blocks()
    malloc.use_for_arrow()


def main() -> None:
    # Importing Arrow starts a thread, so this cannot wait for the command line to be parsed.
    if sys.argv[1:2] == ["train"]:
        tune_for_a_long_run()
    from streamtrain.cli import main as command_line

    command_line.main()


if __name__ == "__main__":
    main()
