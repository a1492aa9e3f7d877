from ..tito.conftest import cell, model_of  # noqa: F401
