"""The `rerail` command."""

import sys

from rerail.tools.status import COULD_NOT


def main() -> None:
    try:
        from rerail.cli import app

        app(prog_name="rerail")
    except ModuleNotFoundError as error:  # the install for `wrap` and `Middleware` has no other package than msgspec
        print(
            f"rerail: The command needs the module {error.name}, which is not installed. Install rerail again "
            "without --no-deps, as in `pip install .` in a clone.",
            file=sys.stderr,
        )
        sys.exit(COULD_NOT)


if __name__ == "__main__":
    main()
