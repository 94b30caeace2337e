"""The command line as a process of its own."""

from seqexp.commands.main import main
from seqexp.utils.collector import start_importing


def program() -> None:
    start_importing()
    main()


if __name__ == "__main__":
    program()
