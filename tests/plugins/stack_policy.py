"""The built-in `mlp` with batch normalisation and dropout, written with the Python SDK."""

from sandlot import Applied, Heads, Layout, Option, Policy, Stack, Tensor, encode


class StackPolicy(Policy):
    hidden = Option([8])
    batch_norm = Option(False)
    dropout = Option(0.0)

    def create(self, request):
        self.spaces = list(request.inputs.values())
        width = sum(space.choices for space in self.spaces)
        self.stack = Stack(width, self.hidden, batch_norm=self.batch_norm, dropout=self.dropout)
        self.heads = Heads(request.heads, self.stack.features)
        return Layout(self.stack.features)

    def apply(self, inputs, memory):
        x = Tensor.cat([encode(space, x).flatten(1) for space, x in zip(self.spaces, inputs, strict=True)], dim=1)
        return Applied(self.heads(self.stack(x)))
