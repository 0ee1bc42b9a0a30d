"""An option's flag, its keyword and its entry for type checkers all follow one declaration."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, Literal

import pytest
import typer

from dlsrank import keywords
from dlsrank.cli.flags import Flags, Given, command
from dlsrank.datasets.options import HoldoutOptions, IngestOptions
from dlsrank.keywords import option, with_keywords
from dlsrank.measures.conventions import Conventions
from dlsrank.readers.options import PairColumns, RatingsOptions, TableOptions
from dlsrank.recommend.options import BacktestOptions, RunOptions
from dlsrank.reviewers.options import Study
from dlsrank.training.options import Roles
from dlsrank.training.settings import Settings


def names(group):
    for field in fields(group):
        nested = field.default_factory
        yield from names(nested) if is_dataclass(nested) else [field.name]


@pytest.mark.parametrize(
    ("typed", "groups", "differences"),
    [
        (keywords.TableKeywords, [TableOptions], ""),
        (keywords.RatingsKeywords, [RatingsOptions], ""),
        (keywords.IngestKeywords, [IngestOptions], ""),
        (keywords.SplitKeywords, [HoldoutOptions, IngestOptions], ""),
        (keywords.RunKeywords, [RunOptions, IngestOptions], ""),
        (keywords.BacktestKeywords, [BacktestOptions, IngestOptions], ""),
        (keywords.ConventionKeywords, [Conventions], ""),
        (keywords.ComparisonKeywords, [PairColumns, TableOptions], ""),
        (keywords.ModelKeywords, [Roles, Settings, TableOptions], "id ids feature features"),
        (
            keywords.StudyKeywords,
            [Study, IngestOptions],
            "users machines rounds unseen settings kernel bandwidth regularization",
        ),
    ],
)
def test_type_checkers_know_every_declared_option(typed, groups, differences):
    declared = {name for group in groups for name in names(group)}
    assert declared ^ typed.__optional_keys__ == set(differences.split())


def test_one_declaration_gives_a_flag_and_a_keyword():
    @dataclass(frozen=True)
    class Options:
        depth: int = option(3, "How deep.", min=1)
        order: Literal["up", "down"] = option("up", "Which way.")
        sizes: tuple[int, ...] = option((), "May repeat.")
        dry_run: bool = option(False, "Do nothing.")

    app, seen = typer.Typer(), []

    @command(app)
    def dig(given: Annotated[Given, Flags(Options)]):
        seen.append(given)

    app(["--sizes", "1", "--sizes", "2", "--dry-run", "--order", "down"], standalone_mode=False)
    app([], standalone_mode=False)
    assert seen == [{"order": "down", "sizes": [1, 2], "dry_run": True}, {}]
    assert with_keywords(seen[0], Options()) == (Options(3, "down", [1, 2], True),)
    with pytest.raises(TypeError, match="Did you mean depth"):
        with_keywords({"dept": 2}, Options())
