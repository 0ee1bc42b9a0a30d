from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One for all notebooks, since importing the libraries takes longer than most of them."""
    manager = AsyncKernelManager()
    run_sync(manager.start_kernel)(cwd=str(tmp_path_factory.mktemp("notebooks")))
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_every_cell_runs(path, kernel):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset_selective -f ."))
    client = NotebookClient(notebook, kernel, timeout=300)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in cells) and any(cell.outputs for cell in cells)
