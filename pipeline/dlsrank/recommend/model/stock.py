"""Tonight's stock: rules on items that replace those which a model remembers."""

from dataclasses import replace
from typing import NamedTuple, Self

from dlsrank.arrays import Array
from dlsrank.errors import InputError
from dlsrank.recommend.model.model import TrainedModel
from dlsrank.recommend.serving.rules import Items, Rules

_ALL = "all"  # in place of a file. An empty one is refused, as it may be a failed export


class Stock(NamedTuple):
    """The `given` fields of `Rules`."""

    given: dict[str, Array | None]

    @classmethod
    def of(cls, exclude: Items | None, only: Items | None) -> Self:
        """Any files are read now. `None` keeps a rule as it is."""
        is_lifted = isinstance(only, str) and only == _ALL
        rules = Rules.of(() if exclude is None else exclude, None if is_lifted else only)
        if rules.only is not None and not len(rules.only):
            raise InputError(
                "--only-items is empty, which would leave no item to recommend. "
                f"To lift the rule, give {_ALL!r} in its place."
            )
        asked = {"exclude": exclude, "only": only}
        return cls({name: getattr(rules, name) for name in asked if asked[name] is not None})

    def applied(self, model: TrainedModel) -> TrainedModel:
        """The very same model if it has these rules already."""
        rules = model.rules._replace(**self.given)  # type: ignore[arg-type]
        if not self.given or (texts := rules.texts()) == model.rules.texts():
            return model
        stamp = model.stamp.after("stock", *texts)
        return replace(model, rules=rules, allowed=rules.allowed(model.items), stamp=stamp)
