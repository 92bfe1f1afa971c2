// The game of tally.py.
package main

import "sandlot"

type Tally struct {
	steps, total int
}

func (*Tally) Spec() (sandlot.GameSpec, error) {
	type parts = []sandlot.Part
	runner := sandlot.Group{Name: "runner", Teams: []int{0, 1}, Observation: parts{sandlot.Box(2)}, Action: parts{sandlot.Discrete(3).Masked()}}
	judge := sandlot.Group{Name: "judge", Teams: []int{1}, Observation: parts{sandlot.Discrete(8)}, Action: parts{sandlot.Box(1).Between(0, 1)}}
	return sandlot.GameSpec{Groups: []sandlot.Group{runner, judge}, TimeLimit: 7, Metrics: []string{"total"}}, nil
}

func (*Tally) Reset(sandlot.Start) {}

func (tally *Tally) HasTurn(agent int) bool {
	if agent == 2 {
		return tally.steps%3 == 0
	}
	return tally.total >= 5 || tally.steps%2 == agent
}

func (tally *Tally) Observe(agent int, observation *sandlot.Observation) {
	if agent == 2 {
		observation.Ints(tally.steps)
		return
	}
	observation.Floats(float32(agent), float32(tally.total))
	observation.Mask(tally.steps%3 != 0, tally.steps%3 != 1, tally.steps%3 != 2)
}

func (tally *Tally) Step(actions []sandlot.Action, steps []sandlot.Step) {
	choice, verdict := actions[1].Choice(), 0.0
	if tally.total < 5 {
		choice = actions[tally.steps%2].Choice()
	}
	if tally.HasTurn(2) {
		verdict = float64(actions[2].Floats()[0])
	}
	tally.steps, tally.total = tally.steps+1, tally.total+choice
	if verdict > 0.5 {
		tally.total++
	}
	steps[0] = sandlot.Step{Reward: verdict, Terminated: tally.total >= 5}
	steps[1] = sandlot.Step{Reward: float64(choice), Terminated: tally.total >= 11}
	steps[2] = sandlot.Step{Reward: -1, Terminated: tally.total >= 11}
}

func (tally *Tally) Metrics() []float64 {
	return []float64{float64(tally.total)}
}

func init() {
	sandlot.ExportGame[Tally](sandlot.Description{Deterministic: true})
}

func main() {}
