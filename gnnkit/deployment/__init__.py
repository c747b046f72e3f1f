"""Internal: from a model to an AOTInductor package that C++ can load."""

from ._deploy import deploy
