"""Linear and convolution layers whose weights are stored as compressed sparse rows.

An exported model takes a copy of this file along, so it imports nothing but torch.
"""

import torch
from torch import nn
from torch.nn import functional


def _matrix(rows: torch.Tensor, columns: torch.Tensor, values: torch.Tensor, width: int) -> torch.Tensor:
    shape = (len(rows) - 1, width)
    return torch.sparse_csr_tensor(rows, columns, values, shape, device=values.device, check_invariants=False)


def _product(rows: torch.Tensor, columns: torch.Tensor, values: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
    return torch.mm(_matrix(rows, columns, values, len(dense)), dense)


# torch.export cannot follow the making of a sparse tensor, so it is given the whole product as one operator.
_exportable_product = torch.library.custom_op("csr_layers::product", _product, mutates_args=())
_exportable_product.register_fake(lambda rows, columns, values, dense: dense.new_empty(len(rows) - 1, dense.shape[1]))


class CsrLayer(nn.Module):
    """A layer that holds its weight as a sparse matrix, with a row for each output."""

    rows: torch.Tensor
    columns: torch.Tensor
    values: torch.Tensor

    def __init__(self, layer: nn.Linear | nn.Conv2d) -> None:
        super().__init__()
        matrix = layer.weight.detach().flatten(1).to_sparse_csr()
        self.shape = tuple(matrix.shape)
        self.bias = layer.bias
        # The parts are plain tensors, so that they can be counted and saved. MKL takes 32-bit indices without a copy.
        self.register_buffer("rows", matrix.crow_indices().int())
        self.register_buffer("columns", matrix.col_indices().int())
        self.register_buffer("values", matrix.values().clone())
        # A hook turns off the transformer layers' fast path, which would bypass this layer.
        self.register_forward_pre_hook(lambda *_: None)

    @property
    def weight(self) -> torch.Tensor:
        if torch.compiler.is_exporting():
            return self.values
        return _matrix(self.rows, self.columns, self.values, self.shape[1])

    def times(self, dense: torch.Tensor) -> torch.Tensor:
        """Return the weight matrix times `dense`, plus the bias. Each column of `dense` is one input."""
        multiply = _exportable_product if torch.compiler.is_exporting() else _product
        product = multiply(self.rows, self.columns, self.values, dense.contiguous())
        return product if self.bias is None else product.add_(self.bias[:, None])


class CsrLinear(CsrLayer):
    """A sparse layer that gives the same outputs as the `nn.Linear` that it was made from."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        columns = inputs.reshape(-1, self.shape[1]).T
        return self.times(columns).T.contiguous().view(*inputs.shape[:-1], -1)


class CsrConv2d(CsrLayer):
    """A sparse 2-D convolution. torch has no kernel for one, so this multiplies the unfolded patches."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__(layer)
        assert not isinstance(layer.padding, str)
        self.geometry = (layer.kernel_size, layer.dilation, layer.padding, layer.stride)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        sides = [
            (side + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
            for side, kernel, dilation, padding, stride in zip(images.shape[2:], *self.geometry, strict=True)
        ]
        patches = functional.unfold(images, *self.geometry).transpose(0, 1).flatten(1)
        return self.times(patches).view(self.shape[0], images.shape[0], *sides).transpose(0, 1).contiguous()
