"""What changed between two graphs, whatever their formats. See docs/diff.md."""

from nnvm_compat.diff.comparison import diff
from nnvm_compat.diff.report import Difference, Group, Report

__all__ = ["Difference", "Group", "Report", "diff"]
