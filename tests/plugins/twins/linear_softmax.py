"""The twin of `linear-softmax`, for a request whose one head is the choice."""

from sandlot import Applied, CandidateInputs, Layout, Policy, Tensor, Variable


class LinearSoftmax(Policy):
    def create(self, request):
        self.inputs = CandidateInputs(request)
        assert [self.inputs.is_choice(head) for head in request.heads] == [True]
        self.pick = [Variable.parameter(f"pick.{name}") for name in self.inputs.features]
        self.stop = [Variable.parameter(name) for name in [*(f"stop.{own}" for own in self.inputs.context), "stop"]]
        return Layout(len(self.pick) + len(self.stop))

    def apply(self, inputs, memory):
        scores = [
            x.linear(Tensor.concat([weight.read().reshape([1, 1]) for weight in weights], 0)).flatten()
            for x, weights in zip(self.inputs.split(inputs), (self.pick, self.stop), strict=True)
        ]
        return Applied([Tensor.concat(scores)])
