"""The twin of `gru`."""

from sandlot import Option, Policy, Recurrent, SubNetwork


class Gru(Policy):
    abilities = ("recurrent",)
    size = Option(64)
    encoder = SubNetwork("mlp")

    def create(self, request):
        self.shell = Recurrent(request, self.encoder, self.size, gates=3)
        return self.shell.layout()

    def apply(self, inputs, memory):
        return self.shell.apply(inputs, memory, self.cell)

    def cell(self, from_input, from_state, state):
        (reset, keep, new), old = self.shell.split(from_input), self.shell.split(from_state)
        candidate = (new + (reset + old[0]).sigmoid() * old[2]).tanh()
        return [candidate + (keep + old[1]).sigmoid() * (state[0] - candidate)]
