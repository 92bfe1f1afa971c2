package main

import "sandlot"

var reach = sandlot.Option("reach", 10, "How far from home a walk may start.", sandlot.Between(1, 1000))

type Walk struct {
	position int
}

func (*Walk) Spec() (sandlot.Spec, error) {
	return sandlot.Spec{
		Observation: []sandlot.Part{sandlot.Box(1)},
		Action:      []sandlot.Part{sandlot.Discrete(2)},
		TimeLimit:   50,
	}, nil
}

func (walk *Walk) Reset(start sandlot.Start) {
	rng := start.Rand()
	side := 2*rng.IntN(2) - 1
	walk.position = side * (1 + rng.IntN(*reach))
}

func (walk *Walk) Observe(observation *sandlot.Observation) {
	observation.Floats(float32(walk.position))
}

func (walk *Walk) Step(action sandlot.Action) sandlot.Step {
	walk.position += 2*action.Choice() - 1
	return sandlot.Step{Reward: -1, Terminated: walk.position == 0}
}

func init() {
	sandlot.Export[Walk](sandlot.Description{Summary: "Walk home along a line. Each step costs 1"})
}

// Sandlot never runs main.
func main() {}
