"""`snapguard schema`."""

import functools
import json

import click

from snapguard._cli.common import Failure, import_app
from snapguard._model.memory import Memory
from snapguard._views.schema import memory_schema


@click.command("schema")
@click.argument("target", metavar="MODULE:CLASS")
@click.option("--store", expose_value=False, metavar="FOLDER|URL", help="Not needed.")
@click.option("--json", is_flag=True, expose_value=False, help="It always prints JSON.")
def schema_command(target: str) -> None:
    """Print a memory class's JSON Schema, to diff in pull requests."""
    module_name, _, class_name = target.rpartition(":")
    if not module_name or not class_name:
        raise click.UsageError("Name the class as MODULE:CLASS, such as agent:SalesMemory.")
    module = import_app(module_name)
    try:
        cls = functools.reduce(getattr, class_name.split("."), module)
    except AttributeError:
        raise Failure(f"{module_name} has no {class_name}.") from None
    if not (isinstance(cls, type) and issubclass(cls, Memory)):
        raise Failure(f"{target} is not a subclass of snapguard.Memory.")
    click.echo(json.dumps(memory_schema(cls), indent=2, sort_keys=True))
