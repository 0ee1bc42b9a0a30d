"""The commands fit and predict."""

import typer

commands = typer.Typer()
