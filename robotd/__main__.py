"""`python -m robotd`: the same as the `robotd` command."""

from robotd.cli import main

if __name__ == "__main__":
    main()
