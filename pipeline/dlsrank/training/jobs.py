"""`dlsrank fit`: from a table in any format to a saved model."""

from dataclasses import replace

from dlsrank.datasets.table import Table, open_table_store
from dlsrank.errors import InputError
from dlsrank.progress import say, stage
from dlsrank.readers.raw import listed
from dlsrank.readers.tables import Source, TableOptions, TableReader, open_table, paths_of
from dlsrank.storage.paths import Location
from dlsrank.storage.store import check_replaceable, is_store, open_store
from dlsrank.storage.workspace import Workspace, workspace
from dlsrank.training import plan
from dlsrank.training.columns import Columns, Roles, choose_columns, read_rows
from dlsrank.training.fit import fit_model
from dlsrank.training.model import Model, save_model
from dlsrank.training.settings import Settings
from dlsrank.training.staging import stage_table


class TableSource:
    """A TABLE as users name it: files, a dataframe or a store. Only its head has been read."""

    def __init__(self, source: Source, roles: Roles, options: TableOptions | None = None) -> None:
        self.store = store_named(source)
        self.reader: TableReader | None = None
        self.columns: Columns | None = None
        if self.store is None:
            self.reader = open_table(source, options)
            self.columns = choose_columns(self.reader, roles)
            self.fingerprint = self.reader.fingerprint
            if self.columns.id_like:
                say(f"Left out, since they look like ids: {', '.join(self.columns.id_like)}")
        else:
            # Its fingerprint comes first, so that a store replaced meanwhile is never resumed.
            self.fingerprint = open_store(self.store, "table").fingerprint
            self._stored = table = open_table_store(self.store)
            other_role = {roles.label, roles.group} & set(table.feature_names)
            unmet = roles.weight or (roles.group and not table.grouped)
            if roles.features or roles.ids or other_role or unmet:
                raise InputError(
                    f"{source} is a store, which fixes what each column is for. "
                    "Leave out the options that name columns."
                )

    def table(self, work: Workspace, settings: Settings | None = None) -> Table:
        """Given `settings`, reading stops as soon as a fit with them could not get its memory."""
        if self.reader is None or self.columns is None:
            return self._stored
        with stage("Reading"):
            blocks, columns = read_rows(self.reader, self.columns), self.columns
            blocks = plan.while_it_fits(blocks, settings) if settings else blocks
            table = stage_table(blocks, columns, work)
        for note in self.reader.notes:
            say(note)
        return table

    def describe(self) -> dict[str, object]:
        """What `predict` wants to know of the training table."""
        if self.reader is None or self.columns is None:
            return {}
        unnamed = not self.reader.has_header and self.reader.label is None
        return {
            "label": self.columns.label,
            "group": self.columns.group,
            "left_out": list(self.columns.id_like),
            "unnamed_columns": self.reader.width if unnamed else None,
            "dates": dates_in(self.reader, self.columns),
        }


def dates_in(reader: TableReader, columns: Columns) -> dict[str, str]:
    """Which features were read as dates, and how. A model keeps this as its detail `dates`."""
    texts = {columns.features[index] for index in columns.categorical}
    names = [*columns.features, *filter(None, [columns.label])]
    return reader.date_forms([name for name in names if name not in texts])


def store_named(source: Source) -> str | None:
    paths = paths_of(source) or []
    return paths[0] if len(paths) == 1 and is_store(paths[0]) else None


def fit_table(
    source: Source,
    out: Location,
    roles: Roles | None = None,
    settings: Settings | None = None,
    options: TableOptions | None = None,
    *,
    overwrite: bool = False,
) -> Model:
    """Train a ranker and save it. Called again after a kill, it resumes where it stopped."""
    roles, settings = roles or Roles(), settings or Settings()
    check_replaceable(out, overwrite, "model")
    opened = TableSource(source, roles, options)
    with workspace(out, [opened.fingerprint, roles, settings]) as work:
        table = opened.table(work, settings)
        texts = [table.feature_names[index] for index in table.categorical]
        encoded = f", of which these are texts: {', '.join(texts)}" if texts else ""
        named = f" ({listed(table.feature_names)})" if table.feature_names else ""
        say(f"{table.size:,} rows and {table.width:,} features{named}{encoded}")
        model = fit_model(table, settings, work)
        model = replace(model, details=model.details | opened.describe())
        save_model(model, out, overwrite=overwrite, held=True)
    return model
