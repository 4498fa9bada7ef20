"""Problems as people already have them: benchdnn files, oneDNN logs, MIOpen commands and models."""

from .problem_list import ProblemList
from .source import read_workloads
from .torch_module import workloads_from_torch

__all__ = ["ProblemList", "read_workloads", "workloads_from_torch"]
