"""The `omniflex-edge` program. It takes charge of Ctrl-C before it imports anything slow."""

import signal
import sys


def run() -> None:
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        raise KeyboardInterrupt

    def ignored(error: "sys.UnraisableHookArgs") -> None:
        """Python drops an interrupt that lands in a finalizer, so that one is sent again."""
        import threading

        if error.exc_type is KeyboardInterrupt:
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
        else:
            sys.__unraisablehook__(error)

    sys.unraisablehook = ignored
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    try:
        from omniflex_edge.cli import main

        main()
    except BaseException as error:
        # A library that is interrupted as it loads may raise any error in place of the interrupt.
        if not interrupted or (isinstance(error, SystemExit) and error.code in (0, 130)):
            raise
        print("Error: interrupted", file=sys.stderr)
        sys.exit(130)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Only the libraries' teardown is left.


if __name__ == "__main__":
    run()
