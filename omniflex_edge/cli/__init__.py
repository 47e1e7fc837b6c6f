"""The command line. Every command is one call of the Python API."""

import io
import sys
from typing import Any

import click

import omniflex_edge
from omniflex_edge.cli import about, budget, evaluate, export, fit, predict, profile, study, train
from omniflex_edge.support.errors import OmniflexError


class _Commands(click.Group):
    """Turns the errors that a user can mend into one message and an exit status."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        # A name that the terminal's encoding lacks is escaped, as Python does on stderr.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        return super().main(*arguments, **options)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except OmniflexError as error:
            message, status = str(error), error.exit_status
        except BrokenPipeError:
            raise
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            message, status = f"{place}{error.strerror or error}", 2
        except MemoryError:
            message, status = "out of memory: use fewer or smaller pictures, or a strided --stem", 2
        except KeyboardInterrupt:
            message, status = "interrupted. Finished work is kept; run the command again", 130
        click.echo(f"Error: {message}", err=True)
        raise click.exceptions.Exit(status)

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_Commands,
    commands=[
        train.train,
        export.export,
        profile.profile,
        budget.budget,
        evaluate.evaluate,
        predict.predict,
        fit.fit,
        study.study,
        study.saliency,
        about.targets,
        about.doctor,
        about.schema,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(omniflex_edge.__version__, prog_name="omniflex-edge")
@click.option("-v", "--verbose", is_flag=True, help="Show the logs of TensorFlow and the runtimes.")
def main(verbose: bool) -> None:
    """Take Omni-Flex GraphFormer models from training to a device.

    Exit status: 0 done; 1 a check failed; 2 bad input, or a missing device or tool.
    """
