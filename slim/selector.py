"""Stands where `regime.Selector` would be."""

from regime.cli import FULL_INSTALL

raise ImportError(FULL_INSTALL)
