"""Commands that train and use models."""

import click

COMMANDS: list[click.Command] = []
