"""Kernel functions, centred and pair kernels, their spectra, and products with their matrices."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
