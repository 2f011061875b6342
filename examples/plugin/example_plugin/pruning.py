"""`prune_method=example`: every output of a layer loses the same share of its weights, the smallest."""

from pipeline.plugins import Method


class PerRow(Method):
    def zero(self, fraction: float) -> None:
        for weight in self.weights.values():
            rows = weight.detach().flatten(1)
            ranks = rows.abs().argsort(dim=1, stable=True).argsort(dim=1)
            smallest = ranks < round(fraction * self.share * rows.shape[1])
            weight.data.masked_fill_(smallest.view(weight.shape), 0)
