"""Run as a script, under any Python, with the gateway's socket as standard input."""

import sys

if __name__ == "__main__":
    del sys.path[0]
    import importlib.util
    from pathlib import Path

    # Only robotd itself is lent to this interpreter: the libraries beside it may be for another.
    _spec = importlib.util.spec_from_file_location("robotd", Path(__file__).parents[2] / "__init__.py")
    assert _spec and _spec.loader
    sys.modules["robotd"] = _package = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(_package)

    from robotd.features.drivers.parent import main

    main()
