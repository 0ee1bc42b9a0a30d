"""The commands run, recommend and rerank."""

import typer

commands = typer.Typer()
