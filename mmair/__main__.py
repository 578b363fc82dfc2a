"""The process of the `mmair` command, which `python -m mmair` starts too."""

import gc


def main() -> None:
    # Nearly all that a command makes, it keeps. Looking through it for garbage, while modules
    # load and again at exit, would take a fifth of a short run.
    gc.set_threshold(500_000)
    from mmair import cli

    try:
        cli.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
