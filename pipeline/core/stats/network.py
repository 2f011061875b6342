"""Placing things on one logarithmic scale, from ratios between pairs of them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

# This floor keeps a link that claims to be exact from making the equations singular.
LEAST_ERROR = 1e-4


@dataclass(frozen=True)
class Link:
    """A measured ratio between two nodes.

    `log_ratio` is log(first / second), and `error` is the half-width of its 95% interval.
    """

    first: Hashable
    second: Hashable
    log_ratio: float
    error: float


class Network:
    """The positions of nodes on a logarithmic scale, fitted to the links by weighted least squares.

    Two nodes can be compared only if they are in one group, which means that a chain of links connects them.
    """

    def __init__(self, nodes: Iterable[Hashable], links: Sequence[Link]) -> None:
        self._index = {node: index for index, node in enumerate(dict.fromkeys(nodes))}
        ends = [self._index[node] for link in links for node in (link.first, link.second)]
        # The matrix has a row for each link, with +1 in the column of its first node and -1 in that of its second.
        signs = np.tile([1.0, -1.0], len(links))
        rows = np.repeat(np.arange(len(links)), 2)
        columns = np.array(ends, dtype=int)
        incidence = sparse.csr_array((signs, (rows, columns)), shape=(len(links), len(self._index)))
        self._groups = connected_components(incidence.T @ incidence, directed=False)[1]
        # Ratios leave each group's level free, so its first node is held at zero.
        held = np.zeros(len(self._index))
        held[np.unique(self._groups, return_index=True)[1]] = 1
        ratios = np.array([link.log_ratio for link in links])
        errors = np.maximum([link.error for link in links], LEAST_ERROR)
        misfit = np.zeros(len(links))
        for _ in range(2):
            # Links that contradict each other are less sure than they claim: the second pass adds their misfit.
            weighted = incidence.T @ sparse.diags_array(1 / (errors**2 + (2 * misfit) ** 2))
            self._equations = splu((weighted @ incidence + sparse.diags_array(held)).tocsc())
            self._positions = self._equations.solve(weighted @ ratios)
            misfit = ratios - incidence @ self._positions

    def group(self, node: Hashable) -> int:
        """Return the number of the node's group, which is the same for all nodes that links connect."""
        return int(self._groups[self._index[node]])

    def position(self, node: Hashable) -> float:
        """Return the node's fitted logarithm, relative to the first node of its group."""
        return float(self._positions[self._index[node]])

    def contrast(self, weights: Mapping[Hashable, float]) -> np.ndarray:
        """Return weights on some of the nodes as a vector over all nodes, in the form that `error` takes."""
        vector = np.zeros(len(self._index))
        vector[[self._index[node] for node in weights]] = list(weights.values())
        return vector

    def error(self, contrast: np.ndarray) -> float:
        """Return the 95% half-width of a weighted sum of one group's positions. The weights must add up to zero."""
        return float(np.sqrt(max(contrast @ self._equations.solve(contrast), 0)))
