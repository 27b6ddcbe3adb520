"""Where the `streamtrain` command starts, before any large library is imported."""

import sys

from connectors.malloc import use_one_arena


def main() -> None:
    # Importing Arrow starts a thread, so this cannot wait for the command line to be parsed.
    if sys.argv[1:2] == ["train"]:
        use_one_arena()
    from streamtrain.cli import main as command_line

    command_line.main()


if __name__ == "__main__":
    main()
